// What a call asks of CUDA: launches, waits and bytes. counting.py reads these. None of them is a time.
#include <set>

#include "host.h"

Counters hostcuda_counters;
static auto& names = *new std::string;
static auto& kernels = *new std::set<const void*>;
static bool is_counting, has_new_work;

void count_launch(const char* name, const void* kernel) {
    LOCKED;
    has_new_work = true;
    if (!is_counting) return;
    ++hostcuda_counters.launches, names += name, names += '\n';
    if (kernel && kernels.insert(kernel).second) ++hostcuda_counters.kernels;
}

void count_copy(u64& counter, size_t size) { counter += size, has_new_work = true; }

void count_wait() { hostcuda_counters.waits += has_new_work, has_new_work = false; }

API(start_counting)() {
    LOCKED;
    finish_all();
    hostcuda_counters = {}, names.clear(), kernels.clear(), has_new_work = false, is_counting = true;
    return 0;
}

// Returns the launches' names, one to a line.
extern "C" const char* hostcuda_stop_counting() {
    LOCKED;
    finish_all();  // bytes are counted as the work runs
    return is_counting = false, names.c_str();
}
