package kv

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/fnv"
	"io"
	"os"
	"slices"
	"sort"
	"sync"
)

// bbolt believes its file. One wrong page number or length can send it into endless
// recursion or make it allocate gigabytes, and Go cannot recover from either. And if its
// newest meta page is damaged, it falls back to the transaction before without a word.
//
// So pageChecker reads each page before bbolt does, and checks its structure. At the start
// it checks the meta pages, the free list and the branches, about 1% of the file. It checks
// a leaf when a key near it is first used. Keys and values are left to the checksums.
//
// These are the parts of bbolt's file format, version 2, that it needs. A page starts with its
// number (8 bytes), its type (2), a count of elements (2) and a count of further pages (4).
const (
	pageHeaderBytes = 16
	elementBytes    = 16

	branchPage   = 0x01
	leafPage     = 0x02
	freeListPage = 0x10
)

func read16(b []byte) int64 { return int64(binary.NativeEndian.Uint16(b)) }
func read32(b []byte) int64 { return int64(binary.NativeEndian.Uint32(b)) }
func read64(b []byte) int64 { return int64(binary.NativeEndian.Uint64(b)) }

type pageChecker struct {
	file     *os.File
	pageSize int64
	meta     metaPage // as it was at the start

	mu sync.Mutex
	// claimed marks the pages that have a use. No page may have two, which rules out cycles.
	claimed []bool
	// leaves are those that the data bucket had at the start. bbolt has not changed those that are unchecked.
	leaves []element
	states []leafState
}

type leafState uint8

const (
	unchecked leafState = iota
	underfull
	filled
)

// element is a key in a branch with its child, or a key in a leaf with its value.
type element struct {
	key, value []byte
	child      int64
}

type metaPage struct{ root, freeList, pages, transaction int64 }

// checkPages checks a file that nobody is writing to, but for the leaves of the data bucket.
func checkPages(file *os.File) (*pageChecker, error) {
	c := &pageChecker{file: file}
	meta, err := c.newestMeta()
	if err != nil {
		return nil, err
	}
	if err := c.checkSize(meta.pages * c.pageSize); err != nil {
		return nil, err
	}
	c.meta, c.claimed = meta, make([]bool, meta.pages)
	if err := c.claim(0, 1, meta.freeList, meta.root); err != nil {
		return nil, err
	}
	if err := c.checkFreeList(meta.freeList); err != nil {
		return nil, err
	}
	if meta.transaction <= 1 { // Nothing has been written yet.
		return c, nil
	}
	kind, buckets, err := c.readNode(meta.root)
	if err != nil {
		return nil, err
	}
	for _, bucket := range buckets {
		name := string(bucket.key)
		if kind != leafPage || name != dataBucket && name != legacyBucket || len(bucket.value) < 16 {
			return nil, c.damaged(meta.root, "is not the list of buckets")
		}
		if err := c.checkBucket(meta.root, bucket); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *pageChecker) damaged(page int64, problem string) error {
	return Damaged("page %d of %s %s", page, c.file.Name(), problem)
}

func (c *pageChecker) readAt(offset, size int64) ([]byte, error) {
	data := make([]byte, size)
	_, err := c.file.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		return nil, Damaged("%s is cut short: it should have at least %d bytes", c.file.Name(), offset+size)
	}
	return data, err
}

// checkSize fails if the file is shorter than size.
func (c *pageChecker) checkSize(size int64) error {
	_, err := c.readAt(size-1, 1)
	return err
}

func (c *pageChecker) newestMeta() (newest metaPage, err error) {
	for number := range int64(2) {
		page, err := c.readAt(number*c.pageSize, pageHeaderBytes+64)
		if err != nil {
			return newest, err
		}
		fields, sum := page[pageHeaderBytes:], fnv.New64a()
		sum.Write(fields[:56])
		if sum.Sum64() != binary.NativeEndian.Uint64(fields[56:]) {
			return newest, c.damaged(number, "has a wrong checksum")
		}
		c.pageSize = read32(fields[8:])
		meta := metaPage{read64(fields[16:]), read64(fields[32:]), read64(fields[40:]), read64(fields[48:])}
		if meta.transaction >= newest.transaction {
			newest = meta
		}
	}
	return newest, nil
}

func (c *pageChecker) claim(pages ...int64) error {
	for _, number := range pages {
		if number < 0 || number >= int64(len(c.claimed)) || c.claimed[number] {
			return c.damaged(number, "is used twice, or lies past the end")
		}
		c.claimed[number] = true
	}
	return nil
}

// readPage reads a page that is claimed, and claims and reads the further pages that belong to it.
func (c *pageChecker) readPage(number int64) ([]byte, error) {
	page, err := c.readAt(number*c.pageSize, c.pageSize)
	if err != nil {
		return nil, err
	}
	if read64(page) != number {
		return nil, c.damaged(number, "has a wrong header")
	}
	further := read32(page[12:])
	for i := range further {
		if err := c.claim(number + 1 + i); err != nil {
			return nil, err
		}
	}
	if further == 0 {
		return page, nil
	}
	return c.readAt(number*c.pageSize, (1+further)*c.pageSize)
}

func (c *pageChecker) checkFreeList(number int64) error {
	page, err := c.readPage(number)
	if err != nil {
		return err
	}
	count, list := read16(page[10:]), page[pageHeaderBytes:]
	if count == 0xffff { // A larger count comes first in the list.
		count, list = read64(list), list[8:]
	}
	if read16(page[8:]) != freeListPage || count < 0 || count > int64(len(list)/8) {
		return c.damaged(number, "is not the list of free pages")
	}
	for i := range count {
		if err := c.claim(read64(list[8*i:])); err != nil {
			return err
		}
	}
	return nil
}

// readNode returns the type and the elements of a branch or a leaf.
func (c *pageChecker) readNode(number int64) (kind int64, elements []element, err error) {
	page, err := c.readPage(number)
	if err != nil {
		return 0, nil, err
	}
	kind, elements, ok := parseNode(page)
	if !ok || len(elements) == 0 {
		return 0, nil, c.damaged(number, "is neither a branch nor a leaf")
	}
	return kind, elements, nil
}

// parseNode requires what bbolt always writes: the keys and values lie end to end after the elements.
func parseNode(page []byte) (kind int64, elements []element, ok bool) {
	if len(page) < pageHeaderBytes {
		return 0, nil, false
	}
	kind, count := read16(page[8:]), read16(page[10:])
	next := pageHeaderBytes + count*elementBytes // where the next key must start
	if kind != branchPage && kind != leafPage || next > int64(len(page)) {
		return 0, nil, false
	}
	elements = make([]element, count)
	for i := range count {
		at := pageHeaderBytes + i*elementBytes
		fields := page[at:]
		var valueBytes int64
		if kind == leafPage { // Its fields are flags, position, key size and value size.
			fields, valueBytes = fields[4:], read32(fields[12:])
		} else { // Its fields are position, key size and child.
			elements[i].child = read64(fields[8:])
		}
		keyEnd := next + read32(fields[4:])
		if at+read32(fields) != next || keyEnd == next || keyEnd+valueBytes > int64(len(page)) {
			return 0, nil, false
		}
		elements[i].key, elements[i].value = page[next:keyEnd], page[keyEnd:keyEnd+valueBytes]
		next = keyEnd + valueBytes
	}
	return kind, elements, true
}

// checkBucket checks the tree of a bucket that is listed in the given page.
func (c *pageChecker) checkBucket(page int64, bucket element) error {
	root := read64(bucket.value)
	if root == 0 { // A small bucket has its one leaf right here.
		leaf := bucket.value[16:]
		kind, elements, ok := parseNode(leaf)
		if !ok || kind != leafPage || len(elements) == 0 && len(leaf) > pageHeaderBytes {
			return c.damaged(page, "holds a bucket that is not a leaf")
		}
		return nil
	}
	leaves, err := c.listLeaves(root)
	if err != nil {
		return err
	}
	if string(bucket.key) == dataBucket {
		c.leaves, c.states = leaves, make([]leafState, len(leaves))
		return nil
	}
	for _, leaf := range leaves {
		if _, err := c.checkLeaf(leaf); err != nil {
			return err
		}
	}
	return nil
}

// listLeaves checks a tree's branches a level at a time, and returns the elements
// that point to its leaves, but for the first leaf, which it has checked.
func (c *pageChecker) listLeaves(root int64) ([]element, error) {
	level := []element{{child: root}}
	if err := c.claim(root); err != nil {
		return nil, err
	}
	for {
		var below [][]element
		var lastKey []byte
		for i, parent := range level {
			kind, children, err := c.readNode(parent.child)
			if err != nil || kind == leafPage && i == 0 { // All leaves are on one level.
				return level[1:], err
			}
			if kind != branchPage || parent.key != nil && !bytes.Equal(children[0].key, parent.key) {
				return nil, c.damaged(parent.child, "is not the branch that its parent names")
			}
			for _, child := range children {
				if bytes.Compare(lastKey, child.key) >= 0 {
					return nil, c.damaged(parent.child, "has its keys out of order")
				}
				if err := c.claim(child.child); err != nil {
					return nil, err
				}
				lastKey = child.key
			}
			below = append(below, children)
		}
		level = slices.Concat(below...)
	}
}

func (c *pageChecker) checkLeaf(leaf element) (leafState, error) {
	kind, elements, err := c.readNode(leaf.child)
	if err != nil {
		return unchecked, err
	}
	if kind != leafPage || !bytes.Equal(elements[0].key, leaf.key) {
		return unchecked, c.damaged(leaf.child, "is not the leaf that its branch names")
	}
	size := 0
	for _, e := range elements {
		size += elementBytes + len(e.key) + len(e.value)
	}
	if len(elements) == 1 || int64(size) <= c.pageSize/2 {
		return underfull, nil
	}
	return filled, nil
}

// checkAround checks the leaves that bbolt may touch for a key of the data bucket: the key's own,
// and its neighbours. After a delete, bbolt joins an underfull leaf with a neighbour, which
// may be underfull too. So the check goes on in each direction until it meets a filled leaf.
func (c *pageChecker) checkAround(key []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	own := sort.Search(len(c.leaves), func(i int) bool { return bytes.Compare(c.leaves[i].key, key) > 0 }) - 1
	for _, step := range []int{-1, 1} {
		for i := max(own, 0); 0 <= i && i < len(c.leaves); i += step {
			if c.states[i] == unchecked {
				var err error
				if c.states[i], err = c.checkLeaf(c.leaves[i]); err != nil {
					return err
				}
			}
			if i != own && c.states[i] == filled {
				break
			}
		}
	}
	return nil
}
