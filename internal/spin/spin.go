// Package spin gives polling loops the processor's spin-wait hint.
package spin
