// An NVRTC of version MAJOR.MINOR that compiles nothing.
#include <string.h>

static const char kLog[] = "it was tried";

int nvrtcVersion(int *major, int *minor) {
  *major = MAJOR;
  *minor = MINOR;
  return 0;
}

int nvrtcGetProgramLogSize(void *program, size_t *size) {
  *size = sizeof kLog;
  return 0;
}

int nvrtcGetProgramLog(void *program, char *log) {
  memcpy(log, kLog, sizeof kLog);
  return 0;
}

int nvrtcCreateProgram() { return 0; }
int nvrtcDestroyProgram() { return 0; }
int nvrtcCompileProgram() { return 1; }
int nvrtcGetCUBINSize() { return 1; }
int nvrtcGetCUBIN() { return 1; }
