// SPDX-License-Identifier: MIT
// A Go program with known functions and data. It prints what the runtime says of its own code.
package main

import (
	"fmt"
	"net/url"
	"os"
	"reflect"
	"runtime"
)

type slot struct {
	hits  int64
	inner struct{ a, b int32 }
	pad   [4080]byte
}

var slots [200]slot

func poke(s *slot) {
	s.hits = 1 // in poke
}

//go:noinline
func (s *slot) reset() {
	s.inner.b = 0
}

//go:noinline
func bump() {
	for i := range slots {
		poke(&slots[i])
	}
}

// One line for each byte of the function: its address, its function, its line.
func describe(function interface{}) {
	entry := reflect.ValueOf(function).Pointer()
	for pc := entry; runtime.FuncForPC(pc) != nil && runtime.FuncForPC(pc).Entry() == entry; pc++ {
		file, line := runtime.FuncForPC(pc).FileLine(pc)
		fmt.Printf("%d %s %s:%d\n", pc-entry, runtime.FuncForPC(pc).Name(), file, line)
	}
}

func main() {
	bump()
	slots[3].reset()
	if len(os.Args) > 1 && os.Args[1] == "wait" {
		fmt.Println("ready")
		fmt.Scanln()
	} else if len(os.Args) > 1 {
		describe(bump)
	}
	url.Parse("a")
}
