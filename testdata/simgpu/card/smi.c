// simgpu-smi [--reset-peak]: prints the simulator's own count of each card, as JSON.
#include "card.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_card(int card) {
    static struct holder holders[MAX_TENANTS];
    char uuid[UUID_TEXT];
    card_uuid_text(card, uuid);
    printf("{\"uuid\": \"%s\", \"total\": %" PRIu64 ", \"used\": %" PRIu64 ", \"peak\": %" PRIu64
           ", \"processes\": [",
           uuid, card_capacity(card), card_used(card), card_peak(card));
    size_t count = card_holders(card, holders);
    for (size_t i = 0; i < count; i++) {
        printf("%s{\"pid\": %d, \"used\": %" PRIu64 "}", i ? ", " : "", holders[i].pid, holders[i].bytes);
    }
    printf("]}");
}

int main(int argc, char **argv) {
    bool reset = argc == 2 && strcmp(argv[1], "--reset-peak") == 0;
    if (argc > 1 && !reset) {
        fputs("usage: simgpu-smi [--reset-peak]\n", stderr);
        return 2;
    }
    cards_open();
    cards_reap();
    printf("[");
    for (int card = 0; card < card_count(); card++) {
        if (reset) {
            card_reset_peak(card);
        }
        printf("%s", card ? ",\n " : "");
        print_card(card);
    }
    printf("]\n");
    return 0;
}
