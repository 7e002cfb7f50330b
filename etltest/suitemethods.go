package etltest

import (
	"fmt"
	"reflect"
	"strings"
)

// The task finds an optional method by a type assertion. So a method with a wrong
// signature, a slip in its name or the wrong receiver compiles, and is never
// called. The suites look for such methods by reflection, and fail on them.

// optional returns part as the optional interface T, and skips the rule if part does not mean to be one.
func optional[T any](tr *trial, part any) T {
	checkMethods[T](tr, part)
	implementation, ok := part.(T)
	if !ok {
		tr.skip(fmt.Sprintf("%T is not an %v", part, reflect.TypeFor[T]()))
	}
	return implementation
}

// checkMethods fails the rule if part looks meant to implement the interface T, and does not.
func checkMethods[T any](tr *trial, part any) {
	if _, ok := part.(T); ok {
		return
	}
	wanted := reflect.TypeFor[T]()
	for want := range wanted.Methods() {
		if mistake := findMistake(part, want); mistake != "" {
			tr.failf("%T is not an %v, so the task would never call it as one: %s. It needs %s", part, wanted, mistake, describe(wanted))
		}
	}
	for want := range wanted.Methods() {
		if hasMethod(part, want.Name) {
			tr.failf("%T has %s, but not all of %v. It needs %s", part, want.Name, wanted, describe(wanted))
		}
	}
}

// checkOptional is checkMethods for owner, and also fails if T is implemented by
// other instead: by a source in place of its feed, say.
func checkOptional[T any](tr *trial, owner, other any) {
	checkMethods[T](tr, owner)
	_, onOwner := owner.(T)
	_, onOther := other.(T)
	if onOther && !onOwner {
		tr.failf("%T has %s, but the task looks for that on %T", other, describe(reflect.TypeFor[T]()), owner)
	}
}

// findMistake describes a method of part that is almost the wanted one, or returns "".
func findMistake(part any, want reflect.Method) string {
	for method, bound := range withPointerMethods(part).Methods() {
		rightSignature := bound.Type() == want.Type
		switch {
		case method.Name == want.Name && rightSignature:
			if !hasMethod(part, want.Name) {
				return want.Name + " has a pointer receiver, and a value was given"
			}
		case strings.EqualFold(method.Name, want.Name), rightSignature && similar(method.Name, want.Name):
			return "it has " + signature(method.Name, bound.Type())
		}
	}
	return ""
}

// withPointerMethods returns a value that has the methods of part's type with both kinds of receiver.
func withPointerMethods(part any) reflect.Value {
	value := reflect.ValueOf(part)
	if value.Kind() == reflect.Pointer {
		return value
	}
	return reflect.New(value.Type())
}

func hasMethod(part any, name string) bool { return reflect.ValueOf(part).MethodByName(name).IsValid() }

// similar reports whether got is want with a word put before or after it, or with one slip of the keyboard.
func similar(got, want string) bool {
	if strings.HasPrefix(got, want) || strings.HasSuffix(got, want) {
		return true
	}
	a, b := strings.ToLower(got), strings.ToLower(want)
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return swapped || len(a) <= 1 && len(b) <= 1
}

// describe lists the methods of an interface.
func describe(iface reflect.Type) string {
	var methods []string
	for method := range iface.Methods() {
		methods = append(methods, signature(method.Name, method.Type))
	}
	return strings.Join(methods, " and ")
}

func signature(name string, function reflect.Type) string {
	return name + strings.TrimPrefix(function.String(), "func")
}
