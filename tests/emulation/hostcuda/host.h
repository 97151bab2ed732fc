// Shared by the parts of the runtime.
#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "kernel.h"

// The host version of a CUDA function. linking.py finds it by this name.
#define API(name) extern "C" int hostcuda_##name
#define LOCKED std::lock_guard<std::recursive_mutex> locked(lock)

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, NOT_READY = 600, ILLEGAL_ADDRESS = 700 };

constexpr int CARDS = 4;
extern thread_local int current_card;

struct Stream;
extern std::recursive_mutex lock;
extern int fault;  // as on a card, an error in queued work spoils every later call

// Where these bytes of device memory really are, or null if they are not all allocated.
char* backing(const void* address, size_t size);
// The same for queued work, which sees only its own card, and where arrays are guarded, only their own bytes.
char* reachable(const void* address, size_t size, int card);
bool is_pinned(const void* address, size_t size);
void report_fault(const std::string& why);

struct Counters {  // counting.py says what each is
    u64 launches, waits, bytes, uploaded, downloaded, kernels;
};
extern "C" Counters hostcuda_counters;
extern u32 running_task;  // a new number for each piece of queued work
void count_launch(const char* name, const void* kernel = nullptr);
void count_copy(u64& counter, size_t size);
void count_wait();

// Work runs as late as CUDA's rules allow, so that a missing wait gives a wrong result.
int enqueue(Stream* stream, std::function<void()> work);
int finish(Stream* stream);
int finish_all();
