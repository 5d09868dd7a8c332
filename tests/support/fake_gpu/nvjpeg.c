/* nvJPEG without a GPU. It is built on the real header, so every signature here is the real one.
   A file's last eight bytes, and variables named FAKE_GPU_..., make it misbehave. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <nvjpeg.h>

struct nvjpegHandle { int is_hardware; };
struct nvjpegJpegState { int batch_size, channel_count; };

typedef void (*Decoder)(const unsigned char *, size_t, unsigned char *, size_t, int);
static Decoder write_pixels;
static int is_poisoned;

void fake_gpu_set_decoder(Decoder decoder) { write_pixels = decoder; }

static int get_setting(const char *name, int fallback) { return getenv(name) ? atoi(getenv(name)) : fallback; }

static int has_suffix(const unsigned char *data, size_t size, const char *suffix) {
    return size >= 8 && !memcmp(data + size - 8, suffix, 8);
}

nvjpegStatus_t nvjpegGetProperty(libraryPropertyType type, int *value) {
    *value = type == MAJOR_VERSION ? NVJPEG_VER_MAJOR
           : type == MINOR_VERSION ? get_setting("FAKE_GPU_MINOR_VERSION", NVJPEG_VER_MINOR) : NVJPEG_VER_PATCH;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t backend, nvjpegDevAllocator_t *device, nvjpegPinnedAllocator_t *pinned,
                              unsigned flags, nvjpegHandle_t *handle) {
    if (backend == NVJPEG_BACKEND_HARDWARE && !get_setting("FAKE_GPU_ENGINES", 7)) return NVJPEG_STATUS_ARCH_MISMATCH;
    *handle = calloc(1, sizeof **handle);
    (*handle)->is_hardware = backend == NVJPEG_BACKEND_HARDWARE;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegGetHardwareDecoderInfo(nvjpegHandle_t handle, unsigned *engines, unsigned *cores_each) {
    *engines = get_setting("FAKE_GPU_ENGINES", 7);
    *cores_each = 1;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t handle, nvjpegJpegState_t *state) {
    *state = calloc(1, sizeof **state);
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatchedInitialize(nvjpegHandle_t handle, nvjpegJpegState_t state, int batch_size,
                                             int threads, nvjpegOutputFormat_t format) {
    if ((format != NVJPEG_OUTPUT_Y && format != NVJPEG_OUTPUT_RGBI) || batch_size < 1)
        return NVJPEG_STATUS_INVALID_PARAMETER;
    if (batch_size > get_setting("FAKE_GPU_MAX_BATCH", 1 << 20)) return NVJPEG_STATUS_ALLOCATOR_FAILURE;
    state->batch_size = batch_size;
    state->channel_count = format == NVJPEG_OUTPUT_Y ? 1 : 3;
    return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatched(nvjpegHandle_t handle, nvjpegJpegState_t state, const unsigned char *const *files,
                                   const size_t *sizes, nvjpegImage_t *images, cudaStream_t stream) {
    int count = state->batch_size;
    if (!count) raise(SIGSEGV); /* as the real one does without Initialize, which is required again after a failure */
    state->batch_size = 0;
    if (getenv("FAKE_GPU_LOG")) {
        FILE *log = fopen(getenv("FAKE_GPU_LOG"), "a");
        fprintf(log, "%s %d\n", handle->is_hardware ? "hardware" : "cuda", count);
        fclose(log);
    }
    for (int index = 0; index < count; index++) {
        const unsigned char *data = files[index];
        size_t size = sizes[index];
        if (has_suffix(data, size, "CRASHGPU")) raise(SIGSEGV);
        while (has_suffix(data, size, "HANGSGPU")) pause();
        if ((is_poisoned |= has_suffix(data, size, "FAULTGPU"))) return NVJPEG_STATUS_EXECUTION_FAILED;
        if (has_suffix(data, size, "REFUSEME")) return NVJPEG_STATUS_JPEG_NOT_SUPPORTED;
        if (handle->is_hardware && has_suffix(data, size, "HARDFAIL")) return NVJPEG_STATUS_BAD_JPEG;
        if (has_suffix(data, size, "NOPIXELS") || (handle->is_hardware && get_setting("FAKE_GPU_SILENT_ENGINES", 0))) continue;
        write_pixels(data, size, images[index].channel[0], images[index].pitch[0], state->channel_count);
    }
    state->batch_size = count;
    return NVJPEG_STATUS_SUCCESS;
}
