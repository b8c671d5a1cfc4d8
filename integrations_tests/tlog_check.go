// Verifies Mizan's evidence with Go's transparency-log packages. Run by test_tlog.py.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type proof struct {
	Old, Index int64
	Note       string
	Hashes     []tlog.Hash
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	var evidence struct {
		Key                    string
		Leaves                 []string
		Inclusion, Consistency []proof
	}
	must(0, json.NewDecoder(os.Stdin).Decode(&evidence))

	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return
	})
	for n, leaf := range evidence.Leaves {
		stored = append(stored, must(tlog.StoredHashes(int64(n), []byte(leaf), reader))...)
	}

	keys := note.VerifierList(must(note.NewVerifier(evidence.Key)))
	verifyCheckpoint := func(text string) (size int64) {
		lines := strings.Split(must(note.Open([]byte(text), keys)).Text, "\n")
		must(fmt.Sscan(lines[1], &size))
		fmt.Println(must(tlog.TreeHash(size, reader)).String() == lines[2])
		return
	}
	compareProofs := func(expected, actual []tlog.Hash) {
		fmt.Println(len(expected)+len(actual) == 0 || reflect.DeepEqual(expected, actual))
	}
	for _, item := range evidence.Inclusion {
		compareProofs(must(tlog.ProveRecord(verifyCheckpoint(item.Note), item.Index, reader)), item.Hashes)
	}
	for _, item := range evidence.Consistency {
		compareProofs(must(tlog.ProveTree(verifyCheckpoint(item.Note), item.Old, reader)), item.Hashes)
	}
}
