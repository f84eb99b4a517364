//go:build tools

package diagnose_test

import "testing"

func TestScenariosInCPlusPlus(t *testing.T) { playCompiled(t, "c++") }
