// Prints what the library's reader of limits makes of the environment, for card 1 with 16 GiB.
#include "policy.c" // NOLINT(bugprone-suspicious-include)
#include "system.c" // NOLINT(bugprone-suspicious-include)

int main(void) {
    char policy[] = "";
    struct cg_card_name card = {"GPU-6f1c0000-0000-0000-0000-000000000000", 1, 16ULL << 30};
    struct cg_limits limits = cg_limits_read(policy, &card);
    if (limits.unreadable)
        puts("error");
    else
        printf("%lu %lu %lu %d %d\n", limits.quota, limits.burst, limits.grace, limits.action, limits.signal);
    return 0;
}
