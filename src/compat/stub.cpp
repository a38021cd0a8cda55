// Before glibc 2.34 these lived in libpthread and libdl. Guests are linked against empty libraries of
// those names, so that they ask for the old versions, which every later glibc still has.
#define STUB(name)                                                                     \
  extern "C" __attribute__((visibility("default"))) void stub_##name() __asm__(#name); \
  void stub_##name() {}

STUB(__pthread_key_create)
STUB(pthread_create)
STUB(pthread_detach)
STUB(pthread_join)
STUB(pthread_key_create)
STUB(pthread_mutex_timedlock)
STUB(pthread_mutex_trylock)
STUB(pthread_mutexattr_destroy)
STUB(pthread_mutexattr_init)
STUB(pthread_mutexattr_settype)
STUB(pthread_once)
STUB(pthread_setaffinity_np)
STUB(pthread_setname_np)
STUB(pthread_setspecific)
STUB(pthread_sigmask)

STUB(dladdr)
STUB(dlclose)
STUB(dlerror)
STUB(dlinfo)
STUB(dlopen)
STUB(dlsym)
STUB(dlvsym)
