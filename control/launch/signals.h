// What exec must do with signals and Go cannot.
#pragma once
#include <stddef.h>
#include <stdint.h>

// As the command was started, before Go's runtime changed them. Signal n is bit n - 1.
extern uint64_t launch_ignored, launch_blocked;

// Takes a signal's default action, which may be to stop for a while, and then restores its handler.
void launch_raise(int number);

// Starts the witness, and returns its pid or -1. It answers each signal number that it reads from
// `socket` with whether it was sent that signal too. `title` is the memory of the command line.
int launch_witness(int socket, int other_end, char *title, size_t title_bytes);
