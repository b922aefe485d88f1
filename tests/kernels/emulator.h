// Runs a CUDA kernel on the CPU, with a coroutine for each thread of a block. It has only what the
// tensor-core kernels use. The matrix instructions follow the PTX ISA's layouts of fragments.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <vector>

#define __CUDACC__
#define __CUDA_ARCH__ 900
#define __device__
#define __global__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads, blocks)

struct Index {
  unsigned x, y;
} threadIdx, blockIdx, blockDim;
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

template <class To, class From> To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline int __float2int_rn(float x) { return int(lrintf(x)); }
inline void prefetch_L1() {}
inline unsigned __activemask() { return ~0u; }
bool __all_sync(unsigned, bool);
inline float __fdividef(float a, float b) { return a / b; }
inline float __fadd_rd(float a, float b) {
  const float nearest = a + b;
  return nearest > double(a) + b ? nextafterf(nearest, -INFINITY) : nearest;
}
template <class T> T __ldg(const T* at) { return *at; }
inline void atomicAdd(int* at, int amount) { *at = int(unsigned(*at) + unsigned(amount)); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const unsigned long long both = low | (unsigned long long)high << 32;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (both >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

struct Thread {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(1 << 18);
  bool is_done;
  long warp_waits, block_waits;
  float posted[2][6];  // by turns, so that a lane that is one exchange ahead overwrites nothing
};
inline Thread threads[320];
inline ucontext_t scheduler;
inline std::function<void()> kernel;

inline void wait_for(unsigned first, unsigned count, long Thread::* waits) {
  Thread& own = threads[threadIdx.x];
  ++(own.*waits);
  for (unsigned other = first; other < first + count; ++other)
    while (!threads[other].is_done && threads[other].*waits < own.*waits)
      swapcontext(&own.context, &scheduler);
}
inline void __syncthreads() { wait_for(0, blockDim.x, &Thread::block_waits); }
inline void __syncwarp() { wait_for(threadIdx.x / 32 * 32, 32, &Thread::warp_waits); }

// Posts this lane's values, and returns a function that reads any lane's.
inline auto exchange(std::initializer_list<float> values) {
  const unsigned first = threadIdx.x / 32 * 32, turn = threads[threadIdx.x].warp_waits % 2;
  std::copy(values.begin(), values.end(), threads[threadIdx.x].posted[turn]);
  __syncwarp();
  return [=](unsigned lane, unsigned index) { return threads[first + lane].posted[turn][index]; };
}
inline float __shfl_xor_sync(unsigned, float value, int reach) {
  return exchange({value})(threadIdx.x % 32 ^ reach, 0);
}
inline bool __any_sync(unsigned, bool value) {
  const auto posted = exchange({float(value)});
  for (unsigned lane = 0; lane < 32; ++lane) value |= posted(lane, 0) != 0;
  return value;
}

inline void ex2_approx_ftz_f32(float& x) { x = exp2f(x); }
inline void lg2_approx_ftz_f32(float& x) { x = log2f(x); }
inline void cvt_rn_bf16x2_f32(unsigned& pair, float high, float low) {
  auto rounded = [](unsigned bits) { return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16; };
  pair = rounded(__float_as_uint(high)) << 16 | rounded(__float_as_uint(low));
}

// A lane gives two terms of the sum for its quad's two rows, and for its quad's column.
inline void add_products(float* const (&sums)[4], std::initializer_list<float> upper_lower_right) {
  const auto posted = exchange(upper_lower_right);
  const unsigned quad = threadIdx.x % 32 / 4, place = threadIdx.x % 4;
  for (unsigned i = 0; i < 4; ++i)
    for (unsigned k = 0; k < 8; ++k)
      *sums[i] += posted(4 * quad + k / 2, i / 2 * 2 + k % 2) *
                  posted(4 * (2 * place + i % 2) + k / 2, 4 + k % 2);
}
inline void mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32(float& c0, float& c1, float& c2,
                                                               float& c3, unsigned a0, unsigned a1,
                                                               unsigned a2, unsigned a3,
                                                               unsigned b0, unsigned b1) {
  auto read = [](unsigned bits) { return __uint_as_float(bits & 0xFFFFE000); };
  add_products({&c0, &c1, &c2, &c3}, {read(a0), read(a2), read(a1), read(a3), read(b0), read(b1)});
}
inline void mma_sync_aligned_m16n8k8_row_col_f32_bf16_bf16_f32(float& c0, float& c1, float& c2,
                                                               float& c3, unsigned a0, unsigned a1,
                                                               unsigned b0) {
  auto low = [](unsigned pair) { return __uint_as_float(pair << 16); };
  auto high = [](unsigned pair) { return __uint_as_float(pair & 0xFFFF0000); };
  add_products({&c0, &c1, &c2, &c3}, {low(a0), high(a0), low(a1), high(a1), low(b0), high(b0)});
}
inline void mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(float& c0, float& c1, float& c2,
                                                                float& c3, unsigned a0, unsigned a1,
                                                                unsigned a2, unsigned a3,
                                                                unsigned b0, unsigned b1) {
  mma_sync_aligned_m16n8k8_row_col_f32_bf16_bf16_f32(c0, c1, c2, c3, a0, a1, b0);
  mma_sync_aligned_m16n8k8_row_col_f32_bf16_bf16_f32(c0, c1, c2, c3, a2, a3, b1);
}

inline void run_grid(unsigned blocks, unsigned block, std::function<void()> body) {
  kernel = body, blockDim.x = block;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (unsigned index = 0; index < block; ++index) {
      Thread& own = threads[index];
      own.is_done = own.warp_waits = own.block_waits = 0;
      getcontext(&own.context);
      own.context.uc_stack = {own.stack.data(), 0, own.stack.size()};
      own.context.uc_link = &scheduler;
      makecontext(&own.context, [] { kernel(), threads[threadIdx.x].is_done = true; }, 0);
    }
    for (bool is_running = true; is_running;) {
      is_running = false;
      for (threadIdx.x = 0; threadIdx.x < block; ++threadIdx.x)
        if (!threads[threadIdx.x].is_done)
          is_running = true, swapcontext(&scheduler, &threads[threadIdx.x].context);
    }
  }
}
