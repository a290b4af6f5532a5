// Lets g++ compile a kernel's CUDA C as it is. Like the kernels it includes no system header, so it
// compiles quickly.

#include "machine.h"

// The pointer starts as 1 and not as null, which keeps it out of .bss. That leaves only shared
// memory there, for the driver to poison.
static Machine* machine = (Machine*)1;
extern "C" char __bss_start[] __attribute__((visibility("hidden"))),
    _end[] __attribute__((visibility("hidden")));

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define threadIdx machine->thread
#define blockIdx machine->block
#define blockDim machine->block_size

struct alignas(8) uint2 {
    unsigned x;
    unsigned y;
};

struct alignas(16) uint4 {
    unsigned x;
    unsigned y;
    unsigned z;
    unsigned w;
};

extern "C" float expf(float), expm1f(float), log1pf(float), tanhf(float), erff(float), sinf(float),
    cosf(float), sqrtf(float), fabsf(float), rintf(float), fmaxf(float, float),
    fmaf(float, float, float), ldexpf(float, int);
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
#define __expf expf
#define __sinf sinf
inline float sinpif(float x) { return __builtin_sin(3.141592653589793 * x); }
inline float cospif(float x) { return __builtin_cos(3.141592653589793 * x); }

template <class T>
T min(T a, T b) {
    return a < b ? a : b;
}

template <class T>
T max(T a, T b) {
    return a < b ? b : a;
}

template <class T>
T __ldg(const T* address) {
    return *address;
}

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
// A fiber runs until it waits, so nothing comes between the read and the write.
inline unsigned atomicAdd(unsigned* sum, unsigned more) {
    const unsigned old = *sum;
    *sum += more;
    return old;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    const unsigned long long bytes = ((unsigned long long)high << 32) | low;
    unsigned result = 0;
    for (int byte = 0; byte < 4; byte++) {
        const unsigned pick = (picks >> (4 * byte)) & 7;
        result |= ((bytes >> (8 * pick)) & 255) << (8 * byte);
    }
    return result;
}

inline void __syncthreads() { machine->sync_block(); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int step) {
    const LaneOperands* lanes = machine->exchange({{__builtin_bit_cast(unsigned, value)}});
    return __builtin_bit_cast(T, lanes[threadIdx.x % 32 ^ step].words[0]);
}

// The functions below stand in for the kernels' inline PTX.

inline float from_f16(unsigned bits) {
    const unsigned exponent = bits >> 10 & 31;
    const unsigned mantissa = bits & 1023;
    const float size =
        exponent == 0
            ? mantissa * 0x1p-24f
            : __uint_as_float((exponent == 31 ? 255 : exponent + 112) << 23 | mantissa << 13);
    return bits & 0x8000 ? -size : size;
}

#if __CUDA_ARCH__ >= 800
inline float to_tf32(float value) {
    return value != value ? value : __uint_as_float(__float_as_uint(value) + 0x1000 & 0xffffe000);
}

template <int BYTES>
uint4* dynamic_shared() {
    static uint4 vectors[BYTES / 16];
    if (machine->dynamic_shared_bytes < BYTES) {
        __builtin_trap();
    }
    return vectors;
}

inline void copy_async(uint4* to, const void* from) { machine->copy_async(to, from); }
inline void commit_copies() { machine->commit_copies(); }

template <int PENDING>
void wait_for_copies() {
    machine->wait_for_copies(PENDING);
}

// m16n8k8 in TF32, with the registers that the PTX manual gives each lane. Operands lose their low
// 13 bits.
static __attribute__((noinline)) void mma(float (&sums)[4], float a0, float a1, float a2, float a3,
                                          float b0, float b1) {
    const auto cut = [](float value) { return __float_as_uint(value) & 0xffffe000; };
    const LaneOperands* lanes =
        machine->exchange({{cut(a0), cut(a1), cut(a2), cut(a3), cut(b0), cut(b1)}});
    const int lane = threadIdx.x % 32;
    for (int result = 0; result < 4; result++) {
        const int row = lane / 4 + result / 2 * 8;
        const int column = lane % 4 * 2 + result % 2;
        // Faulty tensor cores drop the first term of each sum.
        const int first_k = machine->has_faulty_tensor_cores ? 1 : 0;
        for (int k = first_k; k < 8; k++) {
            const unsigned a = lanes[row % 8 * 4 + k % 4].words[row / 8 + k / 4 * 2];
            const unsigned b = lanes[column * 4 + k % 4].words[4 + k / 4];
            sums[result] += __uint_as_float(a) * __uint_as_float(b);
        }
    }
}
#endif

// The emulated NVRTC appends this macro to the kernel's source.
#define EXPORT_KERNEL                                                          \
    static void enter(const void* parameter) { run(*(const Args*)parameter); } \
    extern "C" __attribute__((visibility("default")))                          \
    const Kernel emulated_kernel = {enter, sizeof(Args), THREADS, &machine, __bss_start, _end};
