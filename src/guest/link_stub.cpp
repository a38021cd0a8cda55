// An empty library. Linking against it makes a stand-in depend on the name under which `gpuslice run`
// links the real one into the directory of guests.
