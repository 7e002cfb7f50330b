package delta

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strings"
)

// action is one line of a commit or one row of a checkpoint. One field is set.
type action struct {
	Protocol *protocol `json:"protocol,omitempty"`
	Metadata *metaData `json:"metaData,omitempty"`
	Txn      *txn      `json:"txn,omitempty"`
	Add      *add      `json:"add,omitempty"`
	Remove   *remove   `json:"remove,omitempty"`
}

type protocol struct {
	Reader         int32     `json:"minReaderVersion"`
	Writer         int32     `json:"minWriterVersion"`
	ReaderFeatures *[]string `json:"readerFeatures,omitempty"`
	WriterFeatures *[]string `json:"writerFeatures,omitempty"`
}

type metaData struct {
	ID               string   `json:"id"`
	Name             *string  `json:"name,omitempty"`
	Description      *string  `json:"description,omitempty"`
	Format           format   `json:"format"`
	Schema           string   `json:"schemaString"`
	PartitionColumns []string `json:"partitionColumns"`
	Configuration    textMap  `json:"configuration"`
	Created          int64    `json:"createdTime"`
}

type format struct {
	Provider string  `json:"provider"`
	Options  textMap `json:"options"`
}

type txn struct {
	AppID   string `json:"appId"`
	Version int64  `json:"version"`
}

type add struct {
	Path            string          `json:"path"`
	PartitionValues textMap         `json:"partitionValues"`
	Size            int64           `json:"size"`
	Modified        int64           `json:"modificationTime"`
	DataChange      bool            `json:"dataChange"`
	Stats           *string         `json:"stats,omitempty"`
	DeletionVector  *deletionVector `json:"deletionVector,omitempty"`
}

type remove struct {
	Path            string          `json:"path"`
	Deleted         int64           `json:"deletionTimestamp"`
	DataChange      bool            `json:"dataChange"`
	PartitionValues textMap         `json:"partitionValues,omitempty"`
	DeletionVector  *deletionVector `json:"deletionVector,omitempty"`
	Extended        bool            `json:"extendedFileMetadata,omitempty"`
	Size            int64           `json:"size,omitempty"`
}

// isOurs reports whether this package made the removal. Spark and deltalake state the file's size, and it does not.
func (r *remove) isOurs() bool { return !r.Extended && r.Size == 0 }

// fileID is what identifies a file in the log: its decoded path together with its deletion vector.
type fileID struct{ path, vector string }

func (a *add) id() fileID { return fileID{decodePath(a.Path), a.DeletionVector.id()} }

func (r *remove) id() fileID { return fileID{decodePath(r.Path), r.DeletionVector.id()} }

// removal returns the action that takes the file out of the table.
func (a *add) removal(now int64, dataChange bool) action {
	return action{Remove: &remove{
		Path: a.Path, Deleted: now, DataChange: dataChange, PartitionValues: a.PartitionValues, DeletionVector: a.DeletionVector,
	}}
}

// textMap is a map of strings, any of which may be null.
type textMap map[string]*string

// MarshalJSON never writes null, which readers refuse. An empty map comes back from a checkpoint as nil.
func (m textMap) MarshalJSON() ([]byte, error) {
	if m == nil {
		return []byte("{}"), nil
	}
	return json.Marshal(map[string]*string(m))
}

// commitInfo tells people what a commit was. It is no part of the table's state.
type commitInfo struct {
	Timestamp  int64   `json:"timestamp"`
	Operation  string  `json:"operation"`
	Parameters textMap `json:"operationParameters"`
	Engine     string  `json:"engineInfo"`
}

func encodeCommit(info commitInfo, actions []action) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	err := enc.Encode(map[string]commitInfo{"commitInfo": info})
	for i := 0; err == nil && i < len(actions); i++ {
		err = enc.Encode(actions[i])
	}
	return buf.Bytes(), err
}

func decodeCommit(data []byte) ([]action, error) {
	var actions []action
	for dec := json.NewDecoder(bytes.NewReader(data)); ; {
		var a action
		if err := dec.Decode(&a); errors.Is(err, io.EOF) {
			return actions, nil
		} else if err != nil {
			return nil, err
		}
		actions = append(actions, a)
	}
}

// encodePath turns a file's path into the relative URI that the log holds.
// Nearly everything is escaped, since a colon could pass for a scheme and a plus for a space.
func encodePath(path string) string {
	return strings.NewReplacer("+", "%20", "%2F", "/", "%3D", "=").Replace(url.QueryEscape(path))
}

// decodePath gives one spelling to a file that other writers may escape differently.
func decodePath(uri string) string {
	if path, err := url.PathUnescape(uri); err == nil {
		return path
	}
	return uri
}
