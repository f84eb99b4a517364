package export

import (
	"bufio"
	"encoding/binary"
	"math"
)

// The opcodes of Python's pickle that are written. None of them can run code, and the reader in PyTorch's
// web viewer knows them all.
const (
	opProtocol   = 0x80
	opStop       = '.'
	opMark       = '('
	opEmptyDict  = '}'
	opSetItems   = 'u'
	opEmptyList  = ']'
	opAppend     = 'a'
	opByte       = 'K'
	opInt32      = 'J'
	opLong       = 0x8a
	opUnicode    = 'X'
	opMemoize    = 0x94
	opGet        = 'h'
	opLongGet    = 'j'
	pickleFormat = 4
)

// pickler streams dictionaries, lists, strings and integers. Pickle's libraries want the whole value in
// memory, and none can say that two values are one.
type pickler struct {
	out  *bufio.Writer
	memo map[any]uint32
}

func (p *pickler) op(codes ...byte) { _, _ = p.out.Write(append(p.out.AvailableBuffer(), codes...)) }

func (p *pickler) opWith(code byte, argument uint32) {
	_, _ = p.out.Write(binary.LittleEndian.AppendUint32(append(p.out.AvailableBuffer(), code), argument))
}

// document writes a whole pickle, of the one value that `write` writes.
func (p *pickler) document(write func()) {
	p.memo = map[any]uint32{}
	p.op(opProtocol, pickleFormat)
	write()
	p.op(opStop)
}

// shared writes a value the first time that it is given a key, and afterwards refers to it.
func (p *pickler) shared(key any, write func()) {
	switch place, known := p.memo[key]; {
	case !known:
		write()
		p.op(opMemoize)
		p.memo[key] = uint32(len(p.memo))
	case place <= math.MaxUint8:
		p.op(opGet, byte(place))
	default:
		p.opWith(opLongGet, place)
	}
}

// word writes a string, which must be UTF-8.
func (p *pickler) word(s string) {
	p.shared(s, func() {
		p.opWith(opUnicode, uint32(len(s)))
		_, _ = p.out.WriteString(s)
	})
}

func (p *pickler) number(n uint64) {
	switch {
	case n <= math.MaxUint8:
		p.op(opByte, byte(n))
	case n <= math.MaxInt32:
		p.opWith(opInt32, uint32(n))
	case n <= math.MaxInt64:
		p.op(binary.LittleEndian.AppendUint64([]byte{opLong, 8}, n)...)
	default:
		p.op(append(binary.LittleEndian.AppendUint64([]byte{opLong, 9}, n), 0)...)
	}
}

// dict writes a dictionary, whose keys and values `write` writes in turn.
func (p *pickler) dict(write func()) {
	p.op(opEmptyDict, opMark)
	write()
	p.op(opSetItems)
}

func (p *pickler) wordAt(key, value string) {
	p.word(key)
	p.word(value)
}

func (p *pickler) numberAt(key string, value uint64) {
	p.word(key)
	p.number(value)
}

// listAt writes a key, and a list to which the calls of item that follow add.
func (p *pickler) listAt(key string) {
	p.word(key)
	p.op(opEmptyList)
}

// item adds a dictionary to the latest list.
func (p *pickler) item(write func()) {
	p.dict(write)
	p.op(opAppend)
}
