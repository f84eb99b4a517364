// Package packagetest installs cudaguard in each way that a user can, outside the checkout, and has each
// diagnose a job. The jobs run on glibc 2.17. `make test-dist` builds the packages and runs these tests.
package packagetest
