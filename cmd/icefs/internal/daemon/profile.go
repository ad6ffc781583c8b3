package daemon

import (
	"fmt"
	"os"
	"runtime/pprof"
)

// startCPUProfile writes a CPU profile of the daemon's lifetime to $ICEFS_CPU_PROFILE.
func (d *daemon) startCPUProfile() error {
	path := os.Getenv("ICEFS_CPU_PROFILE")
	if path == "" {
		return nil
	}
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("ICEFS_CPU_PROFILE: %w", err)
	}
	d.closers = append(d.closers, func() error {
		pprof.StopCPUProfile()
		return file.Close()
	})
	return pprof.StartCPUProfile(file)
}
