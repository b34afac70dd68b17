package first

import "testing"

func TestTwo(t *testing.T) {
	if First(7, 7) != 7 {
		t.Fail()
	}
}

func TestOne(t *testing.T) {
	if First(7) != 7 {
		t.Fail()
	}
}
