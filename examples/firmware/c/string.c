/* All that the library needs of a C library. Leave this file out if you link one. */
#include <stddef.h>

void *memmove(void *to, const void *from, size_t len) {
    unsigned char *target = to;
    const unsigned char *source = from;
    if (target < source) {
        while (len--)
            *target++ = *source++;
    } else {
        while (len--)
            target[len] = source[len];
    }
    return to;
}

void *memcpy(void *to, const void *from, size_t len) {
    return memmove(to, from, len);
}

void *memset(void *to, int value, size_t len) {
    while (len--)
        ((unsigned char *)to)[len] = (unsigned char)value;
    return to;
}

int memcmp(const void *left, const void *right, size_t len) {
    for (const unsigned char *one = left, *other = right; len--; one++, other++) {
        if (*one != *other)
            return *one - *other;
    }
    return 0;
}
