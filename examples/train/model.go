package main

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

const (
	symbols   = 256
	window    = 8  // bytes from which the next is predicted
	embedding = 12 // numbers that stand for a byte
)

// A model embeds a window of bytes, and predicts the next through one hidden layer.
type model struct {
	// state is all that ranks must agree on: the weights, and Adam's two moments.
	state                   []float64
	weights, mean, variance []float64
	gradient                []float64
	embed, hidden, output   layer
}

// A layer is a view of part of the weights, and of the same part of the gradient.
type layer struct{ weights, gradient *mat.Dense }

func (l layer) bucket() []float64 { return l.gradient.RawMatrix().Data }

// newModel returns the same model on every rank.
func newModel(hidden int) *model {
	n := symbols*embedding + window*embedding*hidden + hidden*symbols
	m := &model{state: make([]float64, 3*n), gradient: make([]float64, n)}
	m.weights, m.mean, m.variance = m.state[:n], m.state[n:2*n], m.state[2*n:]

	random, used := rand.New(rand.NewPCG(1, 0)), 0
	newLayer := func(rows, columns int, scale float64) layer {
		weights, gradient := m.weights[used:][:rows*columns], m.gradient[used:][:rows*columns]
		used += len(weights)
		for i := range weights {
			weights[i] = scale * random.NormFloat64()
		}
		return layer{mat.NewDense(rows, columns, weights), mat.NewDense(rows, columns, gradient)}
	}
	m.embed = newLayer(symbols, embedding, 1)
	m.hidden = newLayer(window*embedding, hidden, 1/math.Sqrt(window*embedding))
	m.output = newLayer(hidden, symbols, 0.01)
	return m
}

// backpropagate returns the loss of a batch in which each sample has the given weight.
// It passes each layer's gradient to ready as soon as it is done with it.
func (m *model) backpropagate(batch [][]byte, weight float64, ready func(bucket []float64)) (loss float64) {
	x := mat.NewDense(len(batch), window*embedding, nil)
	for i, sample := range batch {
		for j, b := range sample[:window] {
			copy(x.RawRowView(i)[j*embedding:], m.embed.weights.RawRowView(int(b)))
		}
	}
	var h, y mat.Dense
	h.Mul(x, m.hidden.weights)
	h.Apply(func(_, _ int, v float64) float64 { return math.Tanh(v) }, &h)
	y.Mul(&h, m.output.weights)
	for i, sample := range batch {
		loss += crossEntropy(y.RawRowView(i), sample[window], weight)
	}

	m.output.gradient.Mul(h.T(), &y)
	ready(m.output.bucket())

	var dh, dx mat.Dense
	dh.Mul(&y, m.output.weights.T())
	dh.Apply(func(i, j int, v float64) float64 { return v * (1 - h.At(i, j)*h.At(i, j)) }, &dh)
	m.hidden.gradient.Mul(x.T(), &dh)
	ready(m.hidden.bucket())

	dx.Mul(&dh, m.hidden.weights.T())
	m.embed.gradient.Zero()
	for i, sample := range batch {
		for j, b := range sample[:window] {
			floats.Add(m.embed.gradient.RawRowView(int(b)), dx.RawRowView(i)[j*embedding:][:embedding])
		}
	}
	ready(m.embed.bucket())
	return loss
}

// crossEntropy returns the weighted loss of a prediction, and replaces the logits by its gradient.
func crossEntropy(logits []float64, next byte, weight float64) float64 {
	total := floats.LogSumExp(logits)
	loss := total - logits[next]
	for i, logit := range logits {
		logits[i] = weight * math.Exp(logit-total)
	}
	logits[next] -= weight
	return weight * loss
}

// update applies the gradient as Adam's step of the given number, from 1.
func (m *model) update(step int) {
	const rate, beta1, beta2, epsilon = 0.01, 0.9, 0.99, 1e-8
	corrected := rate * math.Sqrt(1-math.Pow(beta2, float64(step))) / (1 - math.Pow(beta1, float64(step)))
	for i, g := range m.gradient {
		m.mean[i] = beta1*m.mean[i] + (1-beta1)*g
		m.variance[i] = beta2*m.variance[i] + (1-beta2)*g*g
		m.weights[i] -= corrected * m.mean[i] / (math.Sqrt(m.variance[i]) + epsilon)
	}
}

// checksum is equal on ranks whose states have the same bits.
func (m *model) checksum() uint32 {
	sum := crc32.NewIEEE()
	_ = binary.Write(sum, binary.LittleEndian, m.state) // a hash takes any bytes
	return sum.Sum32()
}
