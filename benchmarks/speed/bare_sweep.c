// The least that an SMA sweep can do, for C and for CUDA: one lot, a cost in ticks, and the profit
// and drawdown alone. `sums` has the running sums of the closes, after a zero.
#ifdef __CUDACC__
#define ENTRY extern "C" __global__
#define EACH_RUN for (long long run = blockIdx.x * blockDim.x + threadIdx.x; run < runs; run = runs)
#else
#define ENTRY
#define EACH_RUN for (long long run = 0; run < runs; ++run)
#endif

ENTRY void bare_sweep(const long long* opens, const long long* sums, long long bars,
                      const long long* windows, long long runs, long long cost,
                      long long* results) {
  EACH_RUN {
    const long long fast = windows[2 * run], slow = windows[2 * run + 1];
    long long position = 0, profit = 0, peak = 0, drawdown = 0;
    for (long long t = 1; t < bars; ++t) {
      if (t < slow) continue;
      const long long wanted =
          (sums[t] - sums[t - fast]) * slow > (sums[t] - sums[t - slow]) * fast ? 1 : -1;
      profit += position * (opens[t] - opens[t - 1]);
      profit -= (wanted > position ? wanted - position : position - wanted) * cost;
      position = wanted;
      peak = profit > peak ? profit : peak;
      drawdown = peak - profit > drawdown ? peak - profit : drawdown;
    }
    results[2 * run] = profit + position * (sums[bars] - sums[bars - 1] - opens[bars - 1]);
    results[2 * run + 1] = drawdown;
  }
}
