"""Makes an OpenGL context on NVIDIA with no display, and clears its surface."""

import ctypes
from ctypes import byref, c_int, c_void_p

PLATFORM_DEVICE, OPENGL_API, NONE, COLOR_BUFFER = 0x313F, 0x30A2, 0x3038, 0x4000


def renders():
    egl = ctypes.CDLL("libEGL.so.1")
    egl.eglGetProcAddress.restype = c_void_p

    def call(name, *arguments):
        return c_void_p(ctypes.CFUNCTYPE(c_void_p)(egl.eglGetProcAddress(name.encode()))(*arguments))

    device, config, count = c_void_p(), c_void_p(), c_int()
    call("eglQueryDevicesEXT", 1, byref(device), byref(count))
    display = call("eglGetPlatformDisplayEXT", PLATFORM_DEVICE, device, None)
    if not egl.eglInitialize(display, None, None):
        return False
    pbuffer_for_opengl = (c_int * 5)(0x3033, 1, 0x3040, 8, NONE)
    egl.eglChooseConfig(display, pbuffer_for_opengl, byref(config), 1, byref(count))
    egl.eglBindAPI(OPENGL_API)
    surface = call("eglCreatePbufferSurface", display, config, (c_int * 5)(0x3057, 64, 0x3056, 64, NONE))
    context = call("eglCreateContext", display, config, None, None)
    if not (context and egl.eglMakeCurrent(display, surface, surface, context)):
        return False
    call("glClear", COLOR_BUFFER)
    call("glFinish")
    return True
