package commit

func (p *Pipeline) GetQueueLength() int {
	p.queueMu.Lock()
	defer p.queueMu.Unlock()
	return len(p.appendQueues[p.branchName])
}
