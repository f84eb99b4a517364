// A library whose one frame is FRAME_BYTES long. Builds of it differ in their unwind rules and in nothing
// else, not even their addresses.
void call_back(void (*function)(void)) {
    char frame[FRAME_BYTES];
    for (unsigned i = 0; i < sizeof frame; i++) {
        ((volatile char *)frame)[i] = 0x55;
    }
#ifdef LIE
    __asm__ volatile(".cfi_def_cfa_offset 30000000");
#endif
    function();
    __asm__ volatile("" : : "r"(frame) : "memory");
}
