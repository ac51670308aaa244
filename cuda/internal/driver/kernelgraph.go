package driver

import (
	"cmp"
	"errors"
	"unsafe"
)

var (
	cuGraphCreate                  = Declare("cuGraphCreate")
	cuGraphDestroy                 = Declare("cuGraphDestroy")
	cuGraphAddKernelNode           = Declare("cuGraphAddKernelNode_v2")
	cuGraphInstantiate             = Declare("cuGraphInstantiateWithFlags")
	cuGraphExecKernelNodeSetParams = Declare("cuGraphExecKernelNodeSetParams_v2")
	cuGraphExecDestroy             = Declare("cuGraphExecDestroy")
	cuGraphLaunch                  = Declare("cuGraphLaunch")
)

// A KernelGraph is an executable graph of one kernel, which has one parameter. Launching it costs
// the host half of what Launch does. One goroutine at a time may use it.
type KernelGraph struct {
	graph, node, executable uintptr
	params                  kernelNode
}

// kernelNode is CUDA_KERNEL_NODE_PARAMS_v2.
type kernelNode struct {
	kernel      Kernel
	grid, block [3]uint32
	sharedBytes uint32
	args        uintptr
	_           [3]uintptr
}

// describe returns the address of g's parameters, with the value at arg.
func (t *Thread) describe(g *KernelGraph, arg unsafe.Pointer) uintptr {
	t.scratch[1] = t.lend(0, arg)
	t.node = g.params
	t.node.args = t.at(1)
	return uintptr(unsafe.Pointer(&t.node))
}

// NewKernelGraph takes the arguments of Launch. Like LoadModule, it may wait for every running kernel.
func (t *Thread) NewKernelGraph(k Kernel, blocks, threadsPerBlock int, arg unsafe.Pointer) (g *KernelGraph, err error) {
	g = &KernelGraph{params: kernelNode{kernel: k, grid: [3]uint32{uint32(blocks), 1, 1}, block: [3]uint32{uint32(threadsPerBlock), 1, 1}}}
	if g.graph, err = t.get(cuGraphCreate, 0); err != nil {
		return nil, err
	}
	if g.node, err = t.get(cuGraphAddKernelNode, g.graph, 0, 0, t.describe(g, arg)); err == nil {
		g.executable, err = t.get(cuGraphInstantiate, g.graph, 0)
	}
	if err != nil {
		return nil, errors.Join(err, t.Call(cuGraphDestroy, g.graph))
	}
	return g, nil
}

// SetArgument gives later launches of g the value at arg.
func (t *Thread) SetArgument(g *KernelGraph, arg unsafe.Pointer) error {
	return t.Call(cuGraphExecKernelNodeSetParams, g.executable, g.node, t.describe(g, arg))
}

// LaunchGraph queues g. It also waits for g's earlier launches, whatever their streams.
func (t *Thread) LaunchGraph(g *KernelGraph, s Stream) error {
	return t.Call(cuGraphLaunch, g.executable, uintptr(s))
}

// DestroyKernelGraph undoes NewKernelGraph.
func (t *Thread) DestroyKernelGraph(g *KernelGraph) error {
	return cmp.Or(t.Call(cuGraphExecDestroy, g.executable), t.Call(cuGraphDestroy, g.graph))
}
