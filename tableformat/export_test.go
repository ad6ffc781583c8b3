package tableformat

import "time"

func (s *StagedFiles) Backdate(age time.Duration) { s.startedAt = s.startedAt.Add(-age) }
