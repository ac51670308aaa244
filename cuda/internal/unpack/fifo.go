package unpack

// A fifo is a queue that allocates only to grow.
type fifo[T any] struct {
	items    []T // a power of two of them
	first, n int
}

func (f *fifo[T]) empty() bool { return f.n == 0 }

func (f *fifo[T]) at(i int) *T { return &f.items[(f.first+i)&(len(f.items)-1)] }

func (f *fifo[T]) front() *T { return f.at(0) }

func (f *fifo[T]) back() *T { return f.at(f.n - 1) }

// push returns a new last item, which still holds what was last stored there.
func (f *fifo[T]) push() *T {
	if f.n == len(f.items) {
		grown := make([]T, max(2*f.n, 8))
		for i := range f.n {
			grown[i] = *f.at(i)
		}
		f.items, f.first = grown, 0
	}
	f.n++
	return f.back()
}

func (f *fifo[T]) pop() {
	f.first = (f.first + 1) & (len(f.items) - 1)
	f.n--
}
