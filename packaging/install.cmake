# What is installed beside the programs, and the Debian package.
install(FILES packaging/gpuslice.1 DESTINATION "${data_root}share/man/man1")
install(FILES packaging/gpuslice.bash DESTINATION "${data_root}share/bash-completion/completions" RENAME gpuslice)
install(FILES packaging/gpuslice.zsh DESTINATION "${data_root}share/zsh/vendor-completions" RENAME _gpuslice)
install(FILES LICENSE DESTINATION "${data_root}share/doc/gpuslice" RENAME copyright)
install(FILES packaging/tmpfiles.conf DESTINATION "${data_root}lib/tmpfiles.d" RENAME gpuslice.conf)
install(DIRECTORY packaging/examples DESTINATION "${data_root}share/gpuslice" USE_SOURCE_PERMISSIONS)

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};gpuslice;Unspecified;/")  # all but gpuslice-node
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The gpuslice project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Run unmodified programs in a slice of a GPU")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.28)")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ocl-icd-libopencl1, pocl-opencl-icd")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${PROJECT_SOURCE_DIR}/packaging/postinst")
include(CPack)
