// Package steps finds a job's steps in the recurrence of its allocation sites, as the job runs.
package steps

import "github.com/cudaguard/cudaguard/store"

// Finder turns a run's events into rows of steps. It sees each event once and holds a bounded number.
type Finder struct {
	stack func(store.StackID) store.Stack
	emit  func(store.Step)
}

// NewFinder returns a Finder that looks stacks up with stack, and hands each finished row to emit,
// which may keep it. Rows can come long after their events.
func NewFinder(stack func(store.StackID) store.Stack, emit func(store.Step)) *Finder {
	return &Finder{stack: stack, emit: emit}
}

// Resume continues a process after the last row that was stored for it. Call it before Add.
func (f *Finder) Resume(last store.Step) {}

// Hold tells the Finder of a block that was allocated before the first event that it will see.
func (f *Finder) Hold(block *store.Event) {}

// Add takes the run's next events.
func (f *Finder) Add(events []store.Event) {}

// Close emits the rows that are still open. The Finder cannot be used afterwards.
func (f *Finder) Close() {}
