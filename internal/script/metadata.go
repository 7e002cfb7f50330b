package script

import "github.com/dop251/goja"

const metadataKey = "@metadata"

// implied returns the properties that can be read although the JSON lacks them:
// a document's metadata, and the standard fields in it. They are not listed, so
// that a document which is copied whole stays as it is.
func (o *object) implied(name string) goja.Value {
	switch {
	case o.doc != nil && name == metadataKey:
		if v := o.kept(impliedMetadata); v != nil {
			return v
		}
		meta := o.owner.newObject()
		meta.about = o.doc
		meta.complete()
		return o.keep(impliedMetadata, meta.js)
	case o.about == nil:
		return nil
	case name == "@id":
		return o.owner.vm.String(o.about.ID)
	case name == "@collection":
		return o.owner.vm.String(o.about.Collection)
	case name == "@change-vector":
		return o.owner.vm.String(o.about.Revision)
	case name == "@last-modified":
		return o.owner.vm.String(o.about.Modified.UTC().Format("2006-01-02T15:04:05.0000000Z"))
	}
	return nil
}

// isMetadata reports whether v is the metadata of a document.
func (s *views) isMetadata(v goja.Value) bool {
	o := s.object(v)
	return o != nil && o.about != nil
}

// impliedMetadata is the name under which a view keeps metadata that its JSON lacks.
// It is not valid UTF-8, so no member can have it.
const impliedMetadata = "\xff"

// complete gives metadata the standard fields that it lacks.
func (o *object) complete() {
	o.materialise()
	for _, name := range [...]string{"@id", "@collection", "@change-vector", "@last-modified"} {
		if !o.Has(name) {
			o.put(name, o.implied(name))
			o.changed = true // but not its parent: asking for metadata does not change the document
		}
	}
}
