package commit

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"icefs/tableformat/base/errkind"
	"icefs/tableformat/metadata"
	"icefs/tableformat/storage"
	"icefs/tableformat/tablestate"
)

// An attachment is an immutable file of icefs's own state, in TABLE_LOCATION/_icefs/TABLE_UUID/.
// It belongs to the table while the property icefs.attachment.NAME has the table's UUID as its
// value. Properties change atomically with snapshots, and no engine's expiry removes them.
//
// Each file has its own property because a REST catalog cannot compare and swap a property:
// concurrent commits that add different keys are both kept.
const attachmentPropertyPrefix = "icefs.attachment."

var attachmentNamePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)

// IsAttachmentProperty reports whether key is maintained by icefs and not by users.
func IsAttachmentProperty(key string) bool { return strings.HasPrefix(key, attachmentPropertyPrefix) }

// ListAttachments returns the location of each attachment of m by name. It ignores properties
// that were copied from another table.
func ListAttachments(m table.Metadata) map[string]string {
	locations := map[string]string{}
	for key, tableUUID := range m.Properties() {
		name, isAttachment := strings.CutPrefix(key, attachmentPropertyPrefix)
		// An early v1 table has no UUID until the commit that adds its first attachment.
		if isAttachment && attachmentNamePattern.MatchString(name) && (tableUUID == m.TableUUID().String() || tableUUID == uuid.Nil.String()) {
			locations[name] = storage.Join(m.Location(), metadata.StateDirectoryName, tableUUID, name)
		}
	}
	return locations
}

// GetAttachmentLocation returns the location of a new attachment.
func GetAttachmentLocation(m table.Metadata, name string) string {
	return storage.Join(GetStateDirectory(m), name)
}

// GetStateDirectory returns the directory of the attachments of m.
func GetStateDirectory(m table.Metadata) string {
	return storage.Join(m.Location(), metadata.StateDirectoryName, m.TableUUID().String())
}

// AttachmentChange is what one catalog commit does to a table's attachments.
type AttachmentChange struct {
	// Added is the name of the new attachment, or empty for no change. The commit syncs the
	// file if IsWritten is set, and deletes it if the commit fails.
	Added     string
	IsWritten bool
	// Removed are the attachments that Added supersedes. They are deleted after the commit.
	Removed []string
}

// Attacher adds an attachment to the catalog commits that contain its snapshots.
type Attacher interface {
	// WriteAttachment is called for each attempt to add snapshotIDs, in that order, to the branch of base.
	WriteAttachment(ctx context.Context, base *tablestate.State, snapshotIDs []int64) (AttachmentChange, error)
}

func (c AttachmentChange) buildUpdates(m table.Metadata) []table.Update {
	if c.Added == "" {
		return nil
	}
	updates := []table.Update{table.NewSetPropertiesUpdate(iceberg.Properties{attachmentPropertyPrefix + c.Added: m.TableUUID().String()})}
	if len(c.Removed) > 0 {
		keys := make([]string, len(c.Removed))
		for i, name := range c.Removed {
			keys[i] = attachmentPropertyPrefix + name
		}
		updates = append(updates, table.NewRemovePropertiesUpdate(keys))
	}
	return updates
}

func (c AttachmentChange) listWrittenFiles(m table.Metadata) []string {
	if !c.IsWritten {
		return nil
	}
	return []string{GetAttachmentLocation(m, c.Added)}
}

// listUnusedFiles returns the files to delete after a commit on base has returned commitErr.
func (c AttachmentChange) listUnusedFiles(base table.Metadata, commitErr error) (locations []string) {
	switch {
	case errors.Is(commitErr, errkind.CommitStateUnknown):
	case commitErr != nil:
		return c.listWrittenFiles(base)
	case len(c.Removed) > 0 && metadata.CheckGCEnabled(base) == nil:
		attached := ListAttachments(base)
		for _, name := range c.Removed {
			if location, exists := attached[name]; exists {
				locations = append(locations, location)
			}
		}
	}
	return locations
}

// CommitAttachment commits the change that write returns for the current state, without a
// snapshot. write is called again after each conflict.
func (p *Pipeline) CommitAttachment(ctx context.Context, write func(base *tablestate.State) (AttachmentChange, error)) error {
	var base *tablestate.State
	var change AttachmentChange
	err := p.AlterMetadata(ctx, func(state *tablestate.State) (_ []table.Requirement, _ []table.Update, err error) {
		if base != nil {
			RemoveUnusedFiles(ctx, base.Storage, change.listWrittenFiles(base.Metadata))
		}
		base = state
		if change, err = write(state); err == nil && change.IsWritten {
			err = syncAttempts(ctx, state, nil, nil, change.listWrittenFiles(state.Metadata))
		}
		m := state.Metadata
		return NewRefRequirements(m, state.BranchName(), state.GetHeadSnapshot()), change.buildUpdates(m), err
	})
	if base != nil {
		RemoveUnusedFiles(ctx, base.Storage, change.listUnusedFiles(base.Metadata, err))
	}
	return err
}
