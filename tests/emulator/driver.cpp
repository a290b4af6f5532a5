// Stands in for libcuda: the calls that the engine makes, on host memory.
//
// The emulator is stricter than a GPU. Work waits until the stream is synchronised, new memory
// holds NaN, and an access beyond a buffer's end or after it is freed is a crash.
//
// EMULATED_GPUS lists the architectures, such as "75 90". EMULATED_MEMORY is the bytes of each GPU.
// EMULATED_FAULT is "init" for a driver that does not start, or "mma" for tensor cores that compute
// wrongly. EMULATED_LOSS names a file, and the device is lost for as long as that file exists.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <functional>
#include <iterator>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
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
    ILLEGAL_ADDRESS = 700,
    DRIVER_MISMATCH = 803,
    CAPTURE_UNSUPPORTED = 900
};

enum Attribute {
    MULTIPROCESSOR_COUNT = 16,
    COMPUTE_CAPABILITY_MAJOR = 75,
    COMPUTE_CAPABILITY_MINOR = 76,
};

constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
// What a launch may have without asking, and the most that sm_86, sm_89 and sm_120 can give.
constexpr unsigned DEFAULT_SHARED_BYTES = 48 << 10;
constexpr unsigned MAX_SHARED_BYTES = 99 << 10;

using Work = std::vector<std::function<void()>>;
struct Context {
    int arch;
    size_t used = 0;
};

struct Stream {
    Context* context;
    Work waiting;
    // The graph that launches go to instead of `waiting`, during a capture.
    Work* capture = nullptr;
};

struct Module {
    Context* context;
    const Kernel* kernel;
    unsigned max_shared_bytes = DEFAULT_SHARED_BYTES;
};

std::mutex lock;
std::set<Stream*> streams;
std::map<const char*, size_t> pinned_buffers;
std::vector<Context> contexts;
std::map<char*, size_t> buffers;
thread_local Context* current;

size_t memory() { return std::stoull(setting("EMULATED_MEMORY", "8589934592")); }
size_t round_up_to_pages(size_t bytes) {
    return (bytes + getpagesize() - 1) / getpagesize() * getpagesize();
}

bool is_lost() { return std::ifstream(setting("EMULATED_LOSS", "")).good(); }

bool is_pinned(const char* address) {
    std::lock_guard held(lock);
    const auto after = pinned_buffers.upper_bound(address);
    return after != pinned_buffers.begin() &&
           address < std::prev(after)->first + std::prev(after)->second;
}

// The caller holds the lock.
Result finish(Stream* stream) {
    if (stream->capture) {
        return CAPTURE_UNSUPPORTED;
    }
    Work waiting;
    waiting.swap(stream->waiting);
    if (is_lost()) {
        return ILLEGAL_ADDRESS;
    }
    for (auto& work : waiting) {
        work();
    }
    return SUCCESS;
}

Result enqueue(Stream* stream, const char* event, std::function<void()> work) {
    std::lock_guard held(lock);
    if (stream->context != current) {
        return INVALID_CONTEXT;
    }
    if (stream->capture) {
        return CAPTURE_UNSUPPORTED;
    }
    log_event(event);
    stream->waiting.push_back(work);
    return SUCCESS;
}

}  // namespace

extern "C" {

Result cuInit(unsigned) {
    std::lock_guard held(lock);
    std::istringstream archs(setting("EMULATED_GPUS", "90"));
    if (contexts.empty()) {
        for (int arch; archs >> arch;) {
            contexts.push_back({arch});
        }
    }
    fibers::machine.has_faulty_tensor_cores = setting("EMULATED_FAULT", "") == "mma";
    if (setting("EMULATED_FAULT", "") == "init") {
        return DRIVER_MISMATCH;
    }
    return contexts.empty() ? NO_DEVICE : SUCCESS;
}

Result cuGetErrorName(Result result, const char** name) {
    switch (result) {
        case OUT_OF_MEMORY:
            *name = "CUDA_ERROR_OUT_OF_MEMORY";
            return SUCCESS;
        case ILLEGAL_ADDRESS:
            *name = "CUDA_ERROR_ILLEGAL_ADDRESS";
            return SUCCESS;
        case DRIVER_MISMATCH:
            *name = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH";
            return SUCCESS;
        default:
            *name = nullptr;
            return INVALID_VALUE;
    }
}

Result cuDriverGetVersion(int* version) {
    *version = 12080;
    return SUCCESS;
}

Result cuDeviceGetCount(int* count) {
    *count = contexts.size();
    return SUCCESS;
}

Result cuDeviceGet(int* device, int index) {
    *device = index;
    return SUCCESS;
}

Result cuDeviceGetName(char* name, int size, int) {
    snprintf(name, size, "emulated on host fibers");
    return SUCCESS;
}

Result cuDeviceTotalMem_v2(size_t* bytes, int) {
    *bytes = memory();
    return SUCCESS;
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
    const int arch = contexts.at(device).arch;
    // A newer architecture gets more multiprocessors, so that it ranks as the better GPU.
    const std::map<int, int> values = {
        {MULTIPROCESSOR_COUNT, arch},
        {COMPUTE_CAPABILITY_MAJOR, arch / 10},
        {COMPUTE_CAPABILITY_MINOR, arch % 10},
    };
    *value = values.at(attribute);
    return SUCCESS;
}

Result cuDevicePrimaryCtxRetain(Context** context, int device) {
    *context = &contexts.at(device);
    return SUCCESS;
}

Result cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }

Result cuCtxSetCurrent(Context* context) {
    current = context;
    return SUCCESS;
}

Result cuStreamCreate(Stream** stream, unsigned) {
    std::lock_guard held(lock);
    *stream = new Stream{current, {}};
    streams.insert(*stream);
    return current ? SUCCESS : INVALID_CONTEXT;
}

Result cuStreamDestroy_v2(Stream* stream) {
    std::lock_guard held(lock);
    streams.erase(stream);
    delete stream;
    return SUCCESS;
}

Result cuStreamSynchronize(Stream* stream) {
    std::lock_guard held(lock);
    return finish(stream);
}

Result cuCtxSynchronize() {
    std::lock_guard held(lock);
    Result outcome = SUCCESS;
    for (Stream* stream : streams) {
        const Result finished = stream->context == current ? finish(stream) : SUCCESS;
        if (finished == CAPTURE_UNSUPPORTED) {
            fputs("a context is synchronised during a capture\n", stderr);
            abort();
        }
        if (finished != SUCCESS) {
            outcome = finished;
        }
    }
    return outcome;
}

Result cuMemHostAlloc(char** address, size_t bytes, unsigned) {
    std::lock_guard held(lock);
    *address = new char[bytes];
    pinned_buffers[*address] = bytes;
    return SUCCESS;
}

Result cuMemFreeHost(char* address) {
    std::lock_guard held(lock);
    pinned_buffers.erase(address);
    delete[] address;
    return SUCCESS;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    *total = memory();
    *free = *total - current->used;
    return SUCCESS;
}

Result cuMemAlloc_v2(char** address, size_t bytes) {
    std::lock_guard held(lock);
    if (!current) {
        return INVALID_CONTEXT;
    }
    if (bytes == 0) {
        return INVALID_VALUE;
    }
    if (is_lost()) {
        return ILLEGAL_ADDRESS;
    }
    if (current->used + bytes > memory()) {
        return OUT_OF_MEMORY;
    }
    // The buffer ends where an inaccessible page starts. Bytes of 0xff read as NaN.
    char* pages = (char*)mmap(nullptr, round_up_to_pages(bytes + 1) + getpagesize(), PROT_NONE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages, round_up_to_pages(bytes), PROT_READ | PROT_WRITE);
    memset(pages, 0xff, round_up_to_pages(bytes));
    *address = pages + round_up_to_pages(bytes) - bytes;
    buffers[*address] = bytes;
    current->used += bytes;
    log_event("holds " + std::to_string(current->used));
    return SUCCESS;
}

// The addresses stay reserved, so that a stale graph cannot find another buffer there.
Result cuMemFree_v2(char* address) {
    std::lock_guard held(lock);
    const size_t bytes = buffers.extract(address).mapped();
    mmap(address + bytes - round_up_to_pages(bytes), round_up_to_pages(bytes), PROT_NONE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    current->used -= bytes;
    log_event("holds " + std::to_string(current->used));
    return SUCCESS;
}

// Pageable memory is staged at once. Pinned memory is not read until the copy's turn comes.
Result cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    if (is_pinned(from)) {
        return enqueue(stream, "write", [=] { memcpy(to, from, bytes); });
    }
    return enqueue(stream, "write",
                   [to, staged = std::string(from, bytes)] { staged.copy(to, staged.size()); });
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
    if (!current) {
        return INVALID_CONTEXT;
    }
    char* rest;
    const int arch = strtol(image, &rest, 10);
    const size_t bytes = strtoull(rest, &rest, 10);
    const std::string path = temporary_file({rest + 1, bytes});
    void* library = dlopen(path.c_str(), RTLD_NOW);
    unlink(path.c_str());
    if (!library || arch != current->arch) {
        return INVALID_IMAGE;
    }
    *module = new Module{current, (const Kernel*)dlsym(library, "emulated_kernel")};
    return SUCCESS;
}

Result cuModuleGetFunction(Module** function, Module* module, const char* name) {
    *function = module;
    return strcmp(name, "run") ? NOT_FOUND : SUCCESS;
}

Result cuFuncSetAttribute(Module* function, int attribute, int value) {
    if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || (unsigned)value > MAX_SHARED_BYTES) {
        return INVALID_VALUE;
    }
    function->max_shared_bytes = value;
    return SUCCESS;
}

Result cuModuleUnload(Module* module) {
    delete module;
    return SUCCESS;
}

Result cuLaunchKernel(Module* function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                      unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Stream* stream, const char** parameters, void**) {
    const Kernel* kernel = function->kernel;
    if (function->context != current) {
        return INVALID_CONTEXT;
    }
    const bool is_one_dimensional = grid_y * grid_z * block_y * block_z == 1;
    if (blocks == 0 || threads != kernel->threads || !is_one_dimensional ||
        shared_bytes > function->max_shared_bytes) {
        return INVALID_VALUE;
    }
    const auto work =
        [=, parameter = std::vector<char>(*parameters, *parameters + kernel->parameter_size)] {
            fibers::machine.dynamic_shared_bytes = shared_bytes;
            copies::bytes_copied = 0;
            if (!fibers::run_grid(*kernel, blocks, parameter.data())) {
                fputs("a barrier is not reached by all its threads\n", stderr);
                abort();
            }
            if (copies::bytes_copied > 0) {
                log_event("staged " + std::to_string(copies::bytes_copied));
            }
        };
    if (stream->capture) {
        stream->capture->push_back(work);
        return SUCCESS;
    }
    return enqueue(stream, "launch", work);
}

Result cuStreamBeginCapture_v2(Stream* stream, int) {
    std::lock_guard held(lock);
    stream->capture = new Work;
    return SUCCESS;
}

Result cuStreamEndCapture(Stream* stream, Work** graph) {
    std::lock_guard held(lock);
    *graph = stream->capture;
    stream->capture = nullptr;
    return SUCCESS;
}

Result cuGraphDestroy(Work* graph) {
    delete graph;
    return SUCCESS;
}

Result cuGraphExecDestroy(Work* graph) {
    delete graph;
    return SUCCESS;
}

Result cuGraphInstantiateWithFlags(Work** ready, Work* graph, unsigned long long) {
    log_event("capture " + std::to_string(graph->size()));
    *ready = new Work(*graph);
    return SUCCESS;
}

Result cuGraphLaunch(Work* graph, Stream* stream) {
    return enqueue(stream, "replay", [graph] {
        for (auto& work : *graph) {
            work();
        }
    });
}

}
