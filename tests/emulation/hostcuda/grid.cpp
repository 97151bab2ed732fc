// Runs a grid, one block after another. Threads that cooperate are fibers, which run until they meet.
#include <dlfcn.h>

#include <array>
#include <cfenv>
#include <cstring>
#include <vector>

#include "host.h"

constexpr u32 MAX_THREADS = 1024, STACK_BYTES = 128 << 10, MAX_SHARED = 48 << 10;
enum { RUNNABLE = 0, BARRIER = -1, EXITED = -2 };

struct Fiber {
    void* stack;
    int state;  // or the `Collective` that it waits at
    u32 mask, given[6], tid[3];
};

Place hc_place;
alignas(256) char hc_shared_memory[SLOTS * SLOT_BYTES];
alignas(16) static char stacks[MAX_THREADS][STACK_BYTES + 192];  // the odd size spreads them over the cache
static Fiber fibers[MAX_THREADS], *current;
static Gathered gathered;
static void* scheduler;
static const Kernel* kernel;
static std::vector<char*> arguments;
static std::vector<char>* argument_bytes;
static int card;
static u32 n_threads, slot_sizes[SLOTS], barrier_count;

extern "C" void hc_switch(void** save, void* target);
asm(R"(.text
hc_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi); mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax; jmp *%rax)");

static void pause_at(int state) { current->state = state, hc_switch(&current->stack, scheduler); }
static void fail(const std::string& why) { report_fault(std::string(kernel->name) + ": " + why); }

void hc_trap(const char* why) {
    fail(why), pause_at(EXITED);
    __builtin_unreachable();
}

static void take_place(u32 thread) {
    memcpy(hc_place.tid, fibers[thread].tid, sizeof hc_place.tid);
    hc_place.laneid = thread % WARP, hc_place.warpid = thread / WARP;
}

static void one_thread() { kernel->body(arguments.data()), pause_at(EXITED); }

static void all_threads() {
    for (u32 thread = n_threads; thread--;) take_place(thread), kernel->body(arguments.data());
    pause_at(EXITED);
}

static void prepare(u32 thread, void (*function)()) {
    void** top = (void**)(stacks[thread] + sizeof stacks[thread]);
    top[-2] = (void*)function;
    fibers[thread].stack = top - 8, fibers[thread].state = RUNNABLE;
}

static void resume(u32 thread) { take_place(thread), current = fibers + thread, hc_switch(&scheduler, current->stack); }

// Keeps lanes in lockstep: of those that wait in `hc_step`, the ones at the earliest line go on.
static bool release_hindmost(Fiber* lanes, u32 size) {
    u32 line = ~0u;
    for (Fiber* lane = lanes; lane < lanes + size; ++lane)
        if (lane->state == STEP) line = std::min(line, lane->mask);
    for (Fiber* lane = lanes; lane < lanes + size; ++lane)
        if (lane->state == STEP && lane->mask == line) lane->state = RUNNABLE;
    return ~line;
}

// Runs a warp until each lane has exited or waits for the block.
static void run_warp(u32 first) {
    Fiber* lanes = fibers + first;
    const u32 size = std::min<u32>(WARP, n_threads - first);
    while (true) {
        u32 waiting = 0, alive = 0, met = 0;
        for (u32 lane = 0; lane < size && !fault; ++lane) {
            if (lanes[lane].state == RUNNABLE) resume(first + lane);
            waiting |= (u32)(lanes[lane].state > 0) << lane, alive |= (u32)(lanes[lane].state != EXITED) << lane;
        }
        if (fault || !waiting) return;
        if (release_hindmost(lanes, size)) continue;
        for (u32 left = waiting; left && !met; left &= left - 1) {
            const Fiber& leader = lanes[__builtin_ctz(left)];
            for (u32 lane = 0; lane < size; ++lane)
                met |= (u32)(lanes[lane].state == leader.state && lanes[lane].mask == leader.mask) << lane;
            if (met != (leader.mask & alive)) met = 0;
        }
        if (!met) return fail("the lanes of a warp wait at different collectives");
        gathered.lanes = met;
        for (u32 lane = 0; lane < size; ++lane)
            if (met >> lane & 1) memcpy(gathered.given[lane], lanes[lane].given, 24), lanes[lane].state = RUNNABLE;
    }
}

static void run_block() {
    for (u32 slot = 0; slot < SLOTS; ++slot)
        if (slot_sizes[slot]) memset(hc_shared_memory + slot * SLOT_BYTES, 0x7b, slot_sizes[slot]);
    if (!kernel->cooperates) return prepare(0, all_threads), resume(0);
    for (u32 thread = 0; thread < n_threads; ++thread) prepare(thread, one_thread);
    for (bool waits = true; waits && !fault;) {
        for (u32 first = 0; first < n_threads && !fault; first += WARP) run_warp(first);
        waits = false, barrier_count = 0;
        for (Fiber* fiber = fibers; fiber < fibers + n_threads; ++fiber)
            if (fiber->state == BARRIER) waits = true, barrier_count += fiber->given[0], fiber->state = RUNNABLE;
    }
}

API(cuLaunchKernel)(const Kernel* launched, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz, u32 shared_bytes,
                    Stream* stream, void** values, void**) {
    const u64 threads = (u64)bx * by * bz;
    if (!gx || !gy || !gz || gx >> 31 || gy >> 16 || gz >> 16 || bz > 64) return INVALID_VALUE;
    if (!threads || threads > launched->max_threads || shared_bytes > MAX_SHARED) return INVALID_VALUE;
    std::vector<char> bytes;
    std::vector<size_t> offsets;
    for (int at = 0; at < launched->n_parameters; ++at) {
        offsets.push_back(bytes.size());
        bytes.insert(bytes.end(), (char*)values[at], (char*)values[at] + launched->sizes[at]);
        bytes.resize((bytes.size() + 15) / 16 * 16);
    }
    count_launch(launched->name, launched);
    return enqueue(stream, [=, launched_on = current_card]() mutable {
        card = launched_on, kernel = launched, n_threads = threads;
        memcpy(slot_sizes, launched->slot_sizes, sizeof slot_sizes), slot_sizes[DYNAMIC_SLOT] = shared_bytes;
        arguments.clear(), argument_bytes = &bytes;
        for (size_t offset : offsets) arguments.push_back(bytes.data() + offset);
        for (u32 at = 0; at < n_threads; ++at)
            fibers[at].tid[0] = at % bx, fibers[at].tid[1] = at / bx % by, fibers[at].tid[2] = at / bx / by;
        hc_place = {{}, {bx, by, bz}, {}, {gx, gy, gz}};
        for (u64 at = 0; at < (u64)gx * gy * gz && !fault; ++at) {
            hc_place.ctaid[0] = at % gx, hc_place.ctaid[1] = at / gx % gy, hc_place.ctaid[2] = at / gx / gy;
            run_block();
        }
    });
}

API(cuModuleGetFunction)(void** function, void* module, const char* name) {
    return (*function = dlsym(module, ("kernel_" + std::string(name)).c_str())) ? 0 : 500;
}
API(cuModuleUnload)(void*) { return 0; }
API(cuFuncGetAttribute)(int* value, int attribute, const Kernel* function) {
    return *value = attribute == 0 ? function->max_threads : 0, 0;
}

static bool within(u64 address, u32 size, const void* start, size_t length) {
    return address >= (u64)start && address + size <= (u64)start + length;
}

void* hc_global(u64 address, u32 size) {
    if (address & (size - 1)) hc_trap("a misaligned address");
    if (char* bytes = reachable((void*)address, size, card)) return bytes;
    if (within(address, size, kernel->data_start, kernel->data_end - kernel->data_start)) return (void*)address;
    if (is_pinned((void*)address, size)) return (void*)address;
    hc_trap("an access outside the arrays of this card");
}

void* hc_shared(u64 offset, u32 size) {
    if (offset & (size - 1)) hc_trap("a misaligned shared address");
    if (offset / SLOT_BYTES >= SLOTS || offset % SLOT_BYTES + size > slot_sizes[offset / SLOT_BYTES])
        hc_trap("an access outside a shared array");
    return hc_shared_memory + offset;
}

void* hc_generic(u64 address, u32 size) {
    if (within(address, size, hc_shared_memory, sizeof hc_shared_memory))
        return hc_shared(address - (u64)hc_shared_memory, size);
    if (within(address, size, stacks[current - fibers], sizeof stacks[0])) return (void*)address;
    if (within(address, size, argument_bytes->data(), argument_bytes->size())) return (void*)address;
    return hc_global(address, size);
}

void hc_round(char mode) {
    fesetround(mode == 'z' ? FE_TOWARDZERO : mode == 'm' ? FE_DOWNWARD : mode == 'p' ? FE_UPWARD : FE_TONEAREST);
}

void hc_step(u32 line) { current->mask = line, pause_at(STEP); }

u32 hc_barrier(int condition) { return current->given[0] = !!condition, pause_at(BARRIER), barrier_count; }

const Gathered* hc_gather(int kind, u32 mask, const u32* words, int n_words) {
    if (!(mask >> hc_place.laneid & 1)) hc_trap("a lane is not in its own mask");
    for (int at = 0; at < n_words; ++at) current->given[at] = words[at];
    return current->mask = mask, pause_at(kind), &gathered;
}

// The value in the low half, and whether its lane was in range in the high half.
u64 hc_shuffle(char mode, u32 value, u32 b, u32 c, u32 mask) {
    const Gathered* all = hc_gather(SHUFFLE, mask, &value, 1);
    const int lane = hc_place.laneid, step = b & 31, segment = c >> 8 & 31;
    const int limit = (lane & segment) | (c & 31 & ~segment);
    int source = mode == 'u' ? lane - step : mode == 'd' ? lane + step : lane ^ step;
    if (mode == 'i') source = (lane & segment) | (step & ~segment);
    if (mode == 'u' ? source < limit : source > limit) return value;
    return 1ull << 32 | (all->lanes >> source & 1 ? all->given[source][0] : 0x7b7b7b7b);
}

u32 hc_ballot(int condition, u32 mask) {
    u32 vote = !!condition, result = 0;
    const Gathered* all = hc_gather(VOTE, mask, &vote, 1);
    for (int lane = 0; lane < WARP; ++lane) result |= all->given[lane][0] << lane & 1u << lane;
    return result & all->lanes;
}

u32 hc_match(u64 value, u32 mask) {
    u32 words[] = {(u32)value, (u32)(value >> 32)}, result = 0;
    const Gathered* all = hc_gather(MATCH, mask, words, 2);
    for (int lane = 0; lane < WARP; ++lane) result |= (u32)!memcmp(all->given[lane], words, 8) << lane;
    return result & all->lanes;
}

// mma.m16n8k256 on bits, with the fragments of the PTX manual: a0 to a3, then b0 and b1.
void hc_multiply_bits(s32* sums, const u32* fragments) {
    const Gathered* all = hc_gather(MMA, ~0u, fragments, 6);
    if (~all->lanes) hc_trap("part of a warp reached mma");
    const u32 group = hc_place.laneid / 4, member = hc_place.laneid % 4;
    for (int at = 0; at < 4; ++at) {
        for (int part = 0; part < 4; ++part) {
            const u32 *a = all->given[4 * group + part] + at / 2, *b = all->given[4 * (2 * member + at % 2) + part] + 4;
            sums[at] += __builtin_popcount(a[0] & b[0]) + __builtin_popcount(a[2] & b[1]);
        }
    }
}

// mma.m8n8k128 on bits, which counts those that differ. The fragments are a and b.
void hc_count_differences(s32* sums, const u32* fragments) {
    const Gathered* all = hc_gather(MMA, ~0u, fragments, 2);
    if (~all->lanes) hc_trap("part of a warp reached mma");
    const u32 group = hc_place.laneid / 4, member = hc_place.laneid % 4;
    for (int at = 0; at < 2; ++at)
        for (int part = 0; part < 4; ++part)
            sums[at] += __builtin_popcount(all->given[4 * group + part][0] ^ all->given[4 * (2 * member + at) + part][1]);
}
