// Binds to the oldest versions of the functions that glibc 2.34 moved into libc and versioned anew, so
// that a library built on a new system loads in old images.
#pragma once

#if defined(__x86_64__)
#define CG_GLIBC_BASE "GLIBC_2.2.5"
#define CG_GLIBC_DLADDR1 "GLIBC_2.3.3"
#elif defined(__aarch64__)
#define CG_GLIBC_BASE "GLIBC_2.17"
#define CG_GLIBC_DLADDR1 "GLIBC_2.17"
#else
#error "cudaguard runs on x86-64 and aarch64"
#endif

// Sanitizers intercept some of these, and must be left to.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define CG_PIN(name, version) __asm__(".symver " #name "," #name "@" version)
CG_PIN(dladdr, CG_GLIBC_BASE);
CG_PIN(dladdr1, CG_GLIBC_DLADDR1);
CG_PIN(dlinfo, CG_GLIBC_DLADDR1);
CG_PIN(dlerror, CG_GLIBC_BASE);
CG_PIN(dlopen, CG_GLIBC_BASE);
CG_PIN(dlvsym, CG_GLIBC_BASE);
CG_PIN(pthread_attr_getstack, CG_GLIBC_BASE);
CG_PIN(pthread_getattr_np, CG_GLIBC_BASE);
CG_PIN(pthread_getspecific, CG_GLIBC_BASE);
CG_PIN(pthread_key_create, CG_GLIBC_BASE);
CG_PIN(pthread_once, CG_GLIBC_BASE);
CG_PIN(pthread_setspecific, CG_GLIBC_BASE);
#endif
