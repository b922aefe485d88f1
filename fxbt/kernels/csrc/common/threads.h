// A parallel loop that starts its own threads, for long CPU jobs such as sweeps.
#pragma once
#include <atomic>
#include <thread>
#include <vector>

#include "common.h"

// Calls body(worker, job) for each of `jobs` jobs, on this thread and `workers` - 1 more.
template <class Body> void run_on_threads(i64 jobs, i64 workers, Body body) {
  std::atomic<i64> next{0};
  auto work = [&](i64 worker) {
    for (i64 job; (job = next++) < jobs;) body(worker, job);
  };
  std::vector<std::thread> helpers;
  for (i64 worker = 1; worker < smaller(workers, jobs); ++worker)
    helpers.emplace_back(work, worker);
  work(0);
  for (std::thread& helper : helpers) helper.join();
}
