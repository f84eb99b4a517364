// Package coretest tests the library's hooks, ledger and quotas from outside: it preloads the library
// into the programs of testdata/library, on the simulated GPU, and reads the segments that they leave.
package coretest
