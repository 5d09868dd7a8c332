// Prepended to the kernels' generated C++, so that it runs on the host: one thread after another, in a given order.
#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#define __device__ static inline
#define __global__

struct Index { unsigned x; };
static thread_local Index blockIdx, blockDim, threadIdx;
static long long min(long long left, long long right) { return left < right ? left : right; }
static long long max(long long left, long long right) { return left > right ? left : right; }

// Every argument of a kernel is a pointer or a 64-bit integer, and the calling convention ignores surplus ones.
typedef void (*Kernel)(long, long, long, long, long, long, long, long, long, long);

// A negative `seed` runs the threads in descending order, in which no segment sees an exit of the same round.
extern "C" void launch_kernel(Kernel kernel, long block_count, long block_size, long seed, const long *values) {
    std::vector<unsigned> order(block_count * block_size);
    std::iota(order.rbegin(), order.rend(), 0);
    if (seed >= 0) std::shuffle(order.begin(), order.end(), std::minstd_rand(seed));
    blockDim.x = block_size;
    for (unsigned thread : order) {
        blockIdx.x = thread / blockDim.x;
        threadIdx.x = thread % blockDim.x;
        kernel(values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7], values[8],
               values[9]);
    }
}
