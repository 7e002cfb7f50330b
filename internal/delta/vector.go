package delta

import (
	"encoding/binary"
	"hash/crc32"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"

	"github.com/etl/etl/internal/table"
)

// A deletion vector is a bitmap of all deleted rows of one data file. To mark more rows, a
// commit removes the data file with its old vector and adds it again with a new one.
//
// Each vector has a file of its own in the table's folder, which the log refers to by the
// UUID in its name. Vectors could also stand in the log itself, but not every reader takes those.

// deletionVector is the log's reference to a vector.
type deletionVector struct {
	StorageType string `json:"storageType"`
	Location    string `json:"pathOrInlineDv"`
	Offset      *int32 `json:"offset,omitempty"`
	Size        int32  `json:"sizeInBytes"`
	Cardinality int64  `json:"cardinality"`
}

const (
	// storedByUUID is the storage type of a vector whose location is a UUID.
	storedByUUID = "u"
	// A vector file starts with one byte for its version. The bitmap follows, between its length and its checksum.
	vectorFileVersion = 1
	vectorOffset      = 1
	vectorFrameBytes  = 1 + 4 + 4
	// bitmapMagic announces a 64-bit Roaring bitmap in the portable format.
	bitmapMagic = 1681511377
)

// vectors is the [table.Marker] of a table with deletion vectors.
type vectors struct{}

// Layered implements [table.Marker].
func (vectors) Layered() bool { return false }

// Encode implements [table.Marker]. The file's Info is the vector's location, as the log spells it.
func (vectors) Encode(_ int, m table.Marks) (table.DeleteFile, []byte, error) {
	content, err := encodeVector(m.Rows)
	id := uuid.NewSHA1(uuid.NameSpaceURL, []byte(m.Unused))
	return table.DeleteFile{Path: vectorPath(id), Info: encodeZ85(id)}, content, err
}

func vectorPath(id uuid.UUID) string { return "deletion_vector_" + id.String() + ".bin" }

// file returns the path of the vector's file, or "" unless that lies directly in the table's folder.
func (v *deletionVector) file() string {
	if v.StorageType != storedByUUID || len(v.Location) != z85Length {
		return ""
	}
	return vectorPath(decodeZ85(v.Location))
}

func encodeVector(rows *roaring.Bitmap) ([]byte, error) {
	low, err := rows.ToBytes()
	if err != nil {
		return nil, err
	}
	// A 64-bit bitmap is a list of 32-bit ones, each after the upper half of its numbers. One is enough here.
	bitmap := binary.LittleEndian.AppendUint32(nil, bitmapMagic)
	bitmap = binary.LittleEndian.AppendUint64(bitmap, 1)
	bitmap = binary.LittleEndian.AppendUint32(bitmap, 0)
	bitmap = append(bitmap, low...)

	file := binary.BigEndian.AppendUint32([]byte{vectorFileVersion}, uint32(len(bitmap)))
	file = append(file, bitmap...)
	return binary.BigEndian.AppendUint32(file, crc32.ChecksumIEEE(bitmap)), nil
}

// vectorOf returns the reference to a data file's delete file, or nil if it has none.
func vectorOf(deletes []table.DeleteFile) *deletionVector {
	if len(deletes) == 0 {
		return nil
	}
	d := deletes[0]
	return &deletionVector{
		StorageType: storedByUUID, Location: d.Info, Offset: new(int32(vectorOffset)), Size: int32(d.Size - vectorFrameBytes), Cardinality: d.Rows,
	}
}

// isOurs reports whether this package wrote the vector. Other programs draw their UUIDs at random, and do not derive them.
func (v *deletionVector) isOurs() bool {
	const derivedWithSHA1 = 5
	return v.file() != "" && decodeZ85(v.Location).Version() == derivedWithSHA1
}

// id tells the vectors of one data file apart. v may be nil.
func (v *deletionVector) id() string {
	if v == nil {
		return ""
	}
	return v.StorageType + v.Location
}

const (
	z85Digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
	z85Length = 20
)

// encodeZ85 spells each four bytes as five digits to the base 85.
func encodeZ85(id uuid.UUID) string {
	text := make([]byte, z85Length)
	for group := range 4 {
		n := binary.BigEndian.Uint32(id[4*group:])
		for digit := 4; digit >= 0; digit-- {
			text[5*group+digit] = z85Digits[n%85]
			n /= 85
		}
	}
	return string(text)
}

func decodeZ85(text string) (id uuid.UUID) {
	for group := range 4 {
		var n uint32
		for digit := range 5 {
			n = 85*n + uint32(strings.IndexByte(z85Digits, text[5*group+digit]))
		}
		binary.BigEndian.PutUint32(id[4*group:], n)
	}
	return id
}
