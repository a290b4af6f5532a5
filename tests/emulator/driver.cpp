// Stands in for libcuda: the calls that the engine makes, on host memory. It is stricter than a GPU. Work waits until
// the stream is synchronised, new memory holds NaN, and an access after a buffer's end or its life is a crash.
//
// EMULATED_GPUS lists the architectures, such as "75 90". EMULATED_MEMORY is each one's bytes. EMULATED_FAULT is "init"
// or "mma".

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <functional>
#include <iterator>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "common.h"
#include "fibers.h"

namespace {

enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_CONTEXT = 201,
    INVALID_IMAGE = 200,
    NOT_FOUND = 500,
    DRIVER_MISMATCH = 803,
    CAPTURE_UNSUPPORTED = 900
};

using Work = std::vector<std::function<void()>>;
struct Context {
    int arch;
    size_t used = 0;
};
struct Stream {
    Context* context;
    Work waiting, *capture = nullptr;
};
struct Module {
    Context* context;
    const Kernel* kernel;
};

std::mutex lock;
std::vector<Context> contexts;
std::map<char*, size_t> buffers;
thread_local Context* current;

size_t memory() { return std::stoull(setting("EMULATED_MEMORY", "8589934592")); }
size_t pages_of(size_t bytes) { return (bytes + getpagesize() - 1) / getpagesize() * getpagesize(); }

Result enqueue(Stream* stream, const char* event, std::function<void()> work) {
    if (stream->context != current) return INVALID_CONTEXT;
    if (stream->capture) return CAPTURE_UNSUPPORTED;
    note(event);
    stream->waiting.push_back(work);
    return SUCCESS;
}

}  // namespace

extern "C" {

Result cuInit(unsigned) {
    std::lock_guard held(lock);
    std::istringstream archs(setting("EMULATED_GPUS", "90"));
    if (contexts.empty())
        for (int arch; archs >> arch;) contexts.push_back({arch});
    fibers::machine.has_faulty_tensor_cores = setting("EMULATED_FAULT", "") == "mma";
    return setting("EMULATED_FAULT", "") == "init" ? DRIVER_MISMATCH : contexts.empty() ? NO_DEVICE : SUCCESS;
}

Result cuGetErrorName(Result result, const char** name) {
    *name = result == OUT_OF_MEMORY     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : result == DRIVER_MISMATCH ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
                                        : nullptr;
    return *name ? SUCCESS : INVALID_VALUE;
}

Result cuDriverGetVersion(int* version) { return *version = 12080, SUCCESS; }
Result cuDeviceGetCount(int* count) { return *count = contexts.size(), SUCCESS; }
Result cuDeviceGet(int* device, int index) { return *device = index, SUCCESS; }
Result cuDeviceGetName(char* name, int size, int) { return snprintf(name, size, "emulated on host fibers"), SUCCESS; }
Result cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = memory(), SUCCESS; }

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
    const int arch = contexts.at(device).arch;
    const std::map<int, int> processors_major_minor = {{16, arch}, {75, arch / 10}, {76, arch % 10}};
    return *value = processors_major_minor.at(attribute), SUCCESS;
}

Result cuDevicePrimaryCtxRetain(Context** context, int device) { return *context = &contexts.at(device), SUCCESS; }
Result cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
Result cuCtxSetCurrent(Context* context) { return current = context, SUCCESS; }
Result cuStreamCreate(Stream** stream, unsigned) {
    return *stream = new Stream{current, {}}, current ? SUCCESS : INVALID_CONTEXT;
}
Result cuStreamDestroy_v2(Stream* stream) { return delete stream, SUCCESS; }

Result cuStreamSynchronize(Stream* stream) {
    if (stream->capture) return CAPTURE_UNSUPPORTED;
    // The device is lost for as long as the file that EMULATED_LOSS names exists.
    if (std::ifstream(setting("EMULATED_LOSS", ""))) return stream->waiting.clear(), INVALID_CONTEXT;
    std::lock_guard held(lock);
    for (auto& work : stream->waiting) work();
    return stream->waiting.clear(), SUCCESS;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    return *total = memory(), *free = *total - current->used, SUCCESS;
}

Result cuMemAlloc_v2(char** address, size_t bytes) {
    std::lock_guard held(lock);
    if (!current) return INVALID_CONTEXT;
    if (bytes == 0) return INVALID_VALUE;
    if (current->used + bytes > memory()) return OUT_OF_MEMORY;
    char* pages =
        (char*)mmap(nullptr, pages_of(bytes + 1) + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages, pages_of(bytes), PROT_READ | PROT_WRITE);
    memset(pages, 0xff, pages_of(bytes));
    *address = pages + pages_of(bytes) - bytes;
    buffers[*address] = bytes, current->used += bytes;
    note("holds " + std::to_string(current->used));
    return SUCCESS;
}

// The addresses stay reserved, so that a stale graph cannot find another buffer there.
Result cuMemFree_v2(char* address) {
    std::lock_guard held(lock);
    const size_t bytes = buffers.extract(address).mapped();
    mmap(address + bytes - pages_of(bytes), pages_of(bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    note("holds " + std::to_string(current->used -= bytes));
    return SUCCESS;
}

Result cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    return enqueue(stream, "write", [to, staged = std::string(from, bytes)] { staged.copy(to, staged.size()); });
}

Result cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    return enqueue(stream, "read", [=] { memcpy(to, from, bytes); });
}

Result cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    return enqueue(stream, "copy", [=] { memcpy(to, from, bytes); });
}

Result cuMemsetD8Async(char* to, unsigned char value, size_t bytes, Stream* stream) {
    return enqueue(stream, "zero", [=] { memset(to, value, bytes); });
}

// An image is a line with its architecture and size, and then a shared library.
Result cuModuleLoadData(Module** module, const char* image) {
    if (!current) return INVALID_CONTEXT;
    char* rest;
    const int arch = strtol(image, &rest, 10);
    const size_t bytes = strtoull(rest, &rest, 10);
    const std::string path = temporary_file({rest + 1, bytes});
    void* library = dlopen(path.c_str(), RTLD_NOW);
    unlink(path.c_str());
    if (!library || arch != current->arch) return INVALID_IMAGE;
    return *module = new Module{current, (const Kernel*)dlsym(library, "emulated_kernel")}, SUCCESS;
}

Result cuModuleGetFunction(Module** function, Module* module, const char* name) {
    return *function = module, strcmp(name, "run") ? NOT_FOUND : SUCCESS;
}
Result cuModuleUnload(Module* module) { return delete module, SUCCESS; }

Result cuLaunchKernel(Module* function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream,
                      const char** parameters, void**) {
    const Kernel* kernel = function->kernel;
    if (function->context != current) return INVALID_CONTEXT;
    if (blocks == 0 || threads != kernel->threads || grid_y * grid_z * block_y * block_z != 1 || shared_bytes)
        return INVALID_VALUE;
    const auto work = [=, parameter = std::vector<char>(*parameters, *parameters + kernel->parameter_size)] {
        if (!fibers::run_grid(*kernel, blocks, parameter.data()))
            fputs("a barrier is not reached by all its threads\n", stderr), abort();
    };
    return stream->capture ? (stream->capture->push_back(work), SUCCESS) : enqueue(stream, "launch", work);
}

Result cuStreamBeginCapture_v2(Stream* stream, int) { return stream->capture = new Work, SUCCESS; }
Result cuStreamEndCapture(Stream* stream, Work** graph) {
    return *graph = stream->capture, stream->capture = nullptr, SUCCESS;
}
Result cuGraphDestroy(Work* graph) { return delete graph, SUCCESS; }
Result cuGraphExecDestroy(Work* graph) { return delete graph, SUCCESS; }

Result cuGraphInstantiateWithFlags(Work** ready, Work* graph, unsigned long long) {
    note("capture " + std::to_string(graph->size()));
    return *ready = new Work(*graph), SUCCESS;
}

Result cuGraphLaunch(Work* graph, Stream* stream) {
    return enqueue(stream, "replay", [graph] {
        for (auto& work : *graph) work();
    });
}
}
