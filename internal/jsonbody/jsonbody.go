// Package jsonbody turns what users pass as a document's body into JSON.
package jsonbody

import (
	"encoding/json"
	"fmt"
)

// Encode takes a string or []byte as JSON text already, and marshals anything else.
func Encode(body any) ([]byte, error) {
	switch body := body.(type) {
	case string:
		return []byte(body), nil
	case []byte:
		return body, nil
	}
	text, err := json.Marshal(body)
	if err != nil {
		return nil, fmt.Errorf("encode the body: %w", err)
	}
	return text, nil
}
