// The cards, their memory, and copies. Device addresses are unreadable by the host; the bytes lie elsewhere.
#include <driver_types.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "host.h"

constexpr size_t ARENA = 64ull << 30, GRAIN = 256, PAGE = 4096;
constexpr int POISON = 0x7b;  // large, as an integer and as a float

static long setting(const char* name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }
static char* reserve(size_t size, int access) {
    return (char*)mmap(nullptr, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// The first card has so few multiprocessors that small inputs make each block loop.
static const int CAPABILITY[CARDS] = {90, 75, 75, 89}, PROCESSORS[CARDS] = {2, 40, 14, 24};
static const char* const MODELS[CARDS] = {"H100", "Tesla T4", "GTX 1650", "RTX 4060"};
static const size_t TOTAL = setting("HOSTCUDA_MEGABYTES", 8192) << 20;
static char *const addresses = reserve(ARENA, PROT_NONE), *const bytes = reserve(ARENA, PROT_READ | PROT_WRITE);
struct Grain {
    bool allocated;
    u8 card;
    u16 usable;  // the bytes that belong to an array
    u32 last_task;
};
static Grain* const grains = (Grain*)reserve(ARENA / GRAIN * sizeof(Grain), PROT_READ | PROT_WRITE);
static auto &blocks = *new std::map<size_t, size_t>, &pinned = *new std::map<size_t, size_t>;
static size_t used[CARDS];
thread_local int current_card;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
static bool is_device(const void* address) { return (size_t)((char*)address - addresses) < ARENA; }
static int card_of(const void* address) { return grains[((char*)address - addresses) / GRAIN].card; }
static bool is_card(int device) { return device >= 0 && device < CARDS; }

char* backing(const void* address, size_t size) {
    const size_t at = (char*)address - addresses;
    if (at >= ARENA || size > ARENA - at) return nullptr;
    for (size_t grain = at / GRAIN; grain * GRAIN < at + size; ++grain)
        if (!grains[grain].allocated) return nullptr;
    return bytes + at;
}

char* reachable(const void* address, size_t size, int card) {
    const size_t at = (char*)address - addresses;
    if (at >= ARENA || size > ARENA - at) return nullptr;
    for (size_t number = at / GRAIN; number * GRAIN < at + size; ++number) {
        Grain& grain = grains[number];
        if (grain.card != card || grain.usable < std::min(GRAIN, at + size - number * GRAIN)) return nullptr;
        if (grain.last_task != running_task) grain.last_task = running_task, hostcuda_counters.bytes += grain.usable;
    }
    return bytes + at;
}

static void set_usable(size_t at, size_t size, size_t block_size) {
    memset(bytes + at, POISON, size);
    for (size_t start = 0; start < block_size; start += GRAIN)
        grains[(at + start) / GRAIN].usable = std::min(GRAIN, size - std::min(size, start));
}

// A pool's block passes to its next array in the order of the stream.
API(guard)(char* address, size_t size, size_t block_size, Stream* stream) {
    return size ? enqueue(stream, [=] { set_usable(address - addresses, size, block_size); }) : 0;
}

bool is_pinned(const void* address, size_t size) {
    auto next = pinned.upper_bound((size_t)address);
    return next != pinned.begin() && (--next, (size_t)address + size <= next->first + next->second);
}

API(cudaMalloc)(void** result, size_t size) {
    LOCKED;
    *result = nullptr;
    if (!size) return 0;
    if (size > ARENA || size > TOTAL - used[current_card]) return OUT_OF_MEMORY;
    size_t at = PAGE;
    for (auto [start, length] : blocks) {
        if (at + size + PAGE <= start) break;
        at = round_up(start + length, PAGE) + PAGE;
    }
    if (at + size > ARENA) return OUT_OF_MEMORY;
    blocks[at] = size, used[current_card] += size, *result = addresses + at;
    std::fill_n(grains + at / GRAIN, round_up(size, GRAIN) / GRAIN, Grain{true, (u8)current_card});
    set_usable(at, size, size);
    return 0;
}

API(cudaFree)(char* address) {
    LOCKED;
    if (!address) return 0;
    finish_all();
    const auto block = blocks.find(address - addresses);
    if (block == blocks.end()) return INVALID_VALUE;
    const auto [at, size] = *block;
    used[card_of(address)] -= size;
    std::fill_n(grains + at / GRAIN, round_up(size, GRAIN) / GRAIN, Grain{});
    madvise(bytes + at, round_up(size, PAGE), MADV_DONTNEED);
    blocks.erase(block);
    return 0;
}

API(cudaHostAlloc)(void** result, size_t size, unsigned) {
    LOCKED;
    if (!(*result = aligned_alloc(PAGE, round_up(size, PAGE)))) return OUT_OF_MEMORY;
    pinned[(size_t)memset(*result, POISON, size)] = size;
    return 0;
}

API(cudaFreeHost)(void* address) {
    LOCKED;
    finish_all();
    return pinned.erase((size_t)address) ? free(address), 0 : INVALID_VALUE;
}

// Takes memory from the current card as another program would, or gives it back.
API(occupy)(long size) { return used[current_card] += size, 0; }

API(cudaMemGetInfo)(size_t* free, size_t* total) { return *free = TOTAL - used[current_card], *total = TOTAL, fault; }

API(cudaPointerGetAttributes)(cudaPointerAttributes* result, void* address) {
    LOCKED;
    *result = {cudaMemoryTypeUnregistered, -2, nullptr, address};
    if (backing(address, 1)) *result = {cudaMemoryTypeDevice, card_of(address), address, nullptr};
    if (is_pinned(address, 1)) *result = {cudaMemoryTypeHost, 0, address, address};
    return 0;
}

// Pageable memory is read at once, or written before the call returns. Pinned memory is used when its turn comes.
API(cudaMemcpy2DAsync)(char* to, size_t to_pitch, const char* from, size_t from_pitch, size_t width, size_t height,
                       int kind, Stream* stream) {
    LOCKED;
    if (!width || !height) return 0;
    if (width > to_pitch || width > from_pitch) return INVALID_VALUE;
    if (kind != cudaMemcpyDefault && kind != is_device(to) + 2 * is_device(from)) return INVALID_VALUE;
    const size_t read = from_pitch * (height - 1) + width, written = to_pitch * (height - 1) + width;
    const bool waits = !is_device(to) && !is_pinned(to, written);
    if (is_device(to) && is_device(from)) count_launch("copy"), hostcuda_counters.bytes += 2 * width * height;
    else count_copy(is_device(to) ? hostcuda_counters.uploaded : hostcuda_counters.downloaded, width * height);
    std::shared_ptr<std::vector<char>> staged;
    if (is_device(from)) from = backing(from, read);
    else if (!is_pinned(from, read)) from = (staged = std::make_shared<std::vector<char>>(from, from + read))->data();
    if (is_device(to)) to = backing(to, written);
    if (!to || !from) return INVALID_VALUE;
    enqueue(stream, [=, kept = staged] {
        for (size_t row = 0; row < height; ++row) memmove(to + row * to_pitch, from + row * from_pitch, width);
    });
    return waits ? finish(stream) : fault;
}

API(cudaMemcpyAsync)(char* to, const char* from, size_t size, int kind, Stream* stream) {
    return hostcuda_cudaMemcpy2DAsync(to, size, from, size, size, 1, kind, stream);
}

API(cudaMemcpy)(char* to, const char* from, size_t size, int kind) {
    const int status = hostcuda_cudaMemcpyAsync(to, from, size, kind, nullptr);
    return status || (is_device(to) && is_device(from)) ? status : finish(nullptr);
}

API(cudaMemcpyPeerAsync)(char* to, int, const char* from, int, size_t size, Stream* stream) {
    return hostcuda_cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
}

API(cudaMemsetAsync)(void* address, int value, size_t size, Stream* stream) {
    char* target = backing(address, size);
    count_launch("memset"), hostcuda_counters.bytes += size;
    return !size ? 0 : target ? enqueue(stream, [=] { memset(target, value, size); }) : INVALID_VALUE;
}

API(cudaMemset)(void* address, int value, size_t size) { return hostcuda_cudaMemsetAsync(address, value, size, 0); }

API(cudaGetDeviceCount)(int* count) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    *count = !visible ? CARDS : *visible == '0';
    return *count ? 0 : cudaErrorNoDevice;
}
API(cudaGetDevice)(int* device) { return *device = current_card, 0; }
API(cudaSetDevice)(int device) { return is_card(device) ? current_card = device, 0 : INVALID_DEVICE; }
API(cudaDeviceCanAccessPeer)(int* can, int, int) { return *can = 0; }
API(cudaDriverGetVersion)(int* version) { return *version = 13000, 0; }
API(cudaRuntimeGetVersion)(int* version) { return *version = 13000, 0; }
API(cudaDeviceGetPCIBusId)(char* text, int size, int card) { return snprintf(text, size, "0000:0%d:00.0", card), 0; }
API(cuCtxGetCurrent)(const void** context) { return *context = addresses + current_card, 0; }
API(cuCtxGetDevice)(int* device) { return hostcuda_cudaGetDevice(device); }
API(cuStreamGetCtx)(Stream*, const void** context) { return hostcuda_cuCtxGetCurrent(context); }

API(cudaDeviceGetAttribute)(int* value, int attribute, int device) {
    if (!is_card(device)) return INVALID_DEVICE;
    const int capability = CAPABILITY[device];
    const std::map<int, int> known = {
        {cudaDevAttrComputeCapabilityMajor, capability / 10}, {cudaDevAttrComputeCapabilityMinor, capability % 10},
        {cudaDevAttrMultiProcessorCount, PROCESSORS[device]}, {cudaDevAttrWarpSize, WARP},
        {cudaDevAttrMaxThreadsPerBlock, 1024},                {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
        {cudaDevAttrMaxBlockDimX, 1024},                      {cudaDevAttrMaxGridDimX, 0x7fffffff},
        {cudaDevAttrMaxBlockDimY, 1024},                      {cudaDevAttrMaxGridDimY, 65535},
        {cudaDevAttrMaxBlockDimZ, 64},                        {cudaDevAttrMaxGridDimZ, 65535},
        {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10},       {cudaDevAttrUnifiedAddressing, 1}};
    return *value = known.count(attribute) ? known.at(attribute) : 0, 0;
}

API(cudaGetDeviceProperties)(cudaDeviceProp* card, int device) {
    if (!is_card(device)) return INVALID_DEVICE;
    *card = {};
    snprintf(card->name, sizeof card->name, "Host emulation as %s (not a GPU)", MODELS[device]);
    card->major = CAPABILITY[device] / 10, card->minor = CAPABILITY[device] % 10;
    card->multiProcessorCount = PROCESSORS[device];
    card->totalGlobalMem = TOTAL, card->warpSize = WARP, card->maxThreadsPerBlock = 1024;
    return 0;
}
