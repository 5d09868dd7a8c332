/* The NVIDIA driver's CUDA and management libraries, with as many GPUs as FAKE_GPU_COUNT says. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int cuInit(unsigned flags) { return 0; }
int cuDevicePrimaryCtxSetFlags_v2(int device, unsigned flags) { return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return 0; }

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = getenv("FAKE_GPU_COUNT") ? atoi(getenv("FAKE_GPU_COUNT")) : 1;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *handle) {
    *handle = index + 1;
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, uintptr_t *handle) {
    *handle = 1;
    return 0;
}

int nvmlDeviceGetUUID(uintptr_t handle, char *text, unsigned size) {
    snprintf(text, size, "GPU-%d", (int)handle - 1);
    return 0;
}

int nvmlDeviceGetName(uintptr_t handle, char *text, unsigned size) {
    snprintf(text, size, "Fake");
    return 0;
}

int nvmlDeviceGetMemoryInfo(uintptr_t handle, unsigned long long *total_free_used) {
    total_free_used[0] = 16ull << 30;
    return 0;
}

int nvmlDeviceGetJpgUtilization(uintptr_t handle, unsigned *percent, unsigned *period) {
    *percent = 42;
    return 0;
}
