// What a translated kernel needs from the runtime. Valid as C and as C++.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

// Each shared variable starts a slot of its own, so that an overrun meets no neighbour. Slot 0 is empty.
enum { WARP = 32, SLOT_BYTES = 64 << 10, DYNAMIC_SLOT = 1, SLOTS = 64 };
enum Collective { SYNC_WARP = 1, SHUFFLE, VOTE, REDUCE, MATCH, MMA, STEP };

typedef struct {
    void (*body)(char**);
    const char* name;
    int n_parameters;
    const int* sizes;
    u32 max_threads, slot_sizes[SLOTS];
    int cooperates;
    const char *data_start, *data_end;
} Kernel;

typedef struct {
    u32 tid[3], ntid[3], ctaid[3], nctaid[3], laneid, warpid;
} Place;

// What the lanes of a warp gave to a collective.
typedef struct {
    u32 lanes;
    u32 given[WARP][6];
} Gathered;

#ifdef __cplusplus
extern "C" {
#endif
extern Place hc_place;
extern char hc_shared_memory[];
void* hc_global(u64 address, u32 size);
void* hc_shared(u64 offset, u32 size);
void* hc_generic(u64 address, u32 size);
const Gathered* hc_gather(int kind, u32 mask, const u32* words, int n_words);
u32 hc_barrier(int condition);
void hc_step(u32 line);
u64 hc_shuffle(char mode, u32 value, u32 b, u32 c, u32 mask);
u32 hc_ballot(int condition, u32 mask);
u32 hc_match(u64 value, u32 mask);
void hc_multiply_bits(s32* sums, const u32* fragments);
void hc_count_differences(s32* sums, const u32* fragments);
void hc_round(char mode);
__attribute__((noreturn)) void hc_trap(const char* why);
#ifdef __cplusplus
}
#else

// A register holds bits. These read them as a float, and write them back.
#define INLINE static inline __attribute__((always_inline))
#define BITS(from, to, value) ((union { from a; to b; }){value}.b)
#define get_f16(bits) ((f32)BITS(u16, f16, bits))
#define get_bf16(bits) BITS(u32, f32, (u32)(bits) << 16)
#define get_f32(bits) BITS(u32, f32, bits)
#define get_f64(bits) BITS(u64, f64, bits)
#define put_f16(value) BITS(f16, u16, value)
#define put_f32(value) BITS(f32, u32, value)
#define put_f64(value) BITS(f64, u64, value)

INLINE u16 put_bf16(f32 value) {
    u32 bits = put_f32(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
INLINE u32 flush(u32 bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }
INLINE f64 saturate(f64 value) { return value > 1 ? 1 : value > 0 ? value : 0; }

INLINE u32 permute(u32 a, u32 b, u32 choice) {
    u32 result = 0;
    for (int at = 0; at < 4; ++at, choice >>= 4) {
        u8 byte = ((u64)b << 32 | a) >> 8 * (choice & 7);
        result |= (u32)(u8)(choice & 8 ? (s8)byte >> 7 : byte) << 8 * at;
    }
    return result;
}
INLINE u64 reverse(u64 bits, int width) {
    u64 result = 0;
    for (int at = 0; at < width; ++at) result = result << 1 | (bits >> at & 1);
    return result;
}
INLINE u64 ones(u32 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }
INLINE u64 extract(u64 bits, u8 start, u8 count, int is_signed) {
    if (!count) return 0;
    u64 field = is_signed ? (u64)((s64)bits >> (start < 63 ? start : 63)) : start < 64 ? bits >> start : 0;
    return is_signed && count < 64 && field >> (count - 1) & 1 ? field | ~ones(count) : field & ones(count);
}
INLINE u64 insert(u64 field, u64 bits, u8 start, u8 count) {
    return start < 64 ? (bits & ~(ones(count) << start)) | (field & ones(count)) << start : bits;
}
#endif
