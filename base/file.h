// file.h: reading a file whole, and writing one whole or not at all.
#pragma once

#include "base/arena.h"
#include "base/status.h"

// Closes a descriptor when its scope ends, which releases its locks.
#define PD_AUTO_CLOSE __attribute__((cleanup(pd_close_pointee)))
void pd_close_pointee(int *descriptor);

// It changes when a file is written or replaced.
typedef struct {
    uint64_t device;
    uint64_t inode;
    int64_t size_bytes;
    int64_t modified_ns;
} pd_file_version;

// All zeros unless `path` is a regular file.
pd_file_version pd_file_version_of(const char *path);

typedef struct {
    pd_bytes bytes; // Read-only, and valid until the file is destroyed.
    pd_file_version version;
} pd_mapped_file;

pd_status pd_mapped_file_open(const char *path, pd_mapped_file **out_file);
void pd_mapped_file_destroy(pd_mapped_file **file);
// Lets go of the pages of a part of some mapped file, so that reading a large one does not fill this process's memory.
// The part can still be read.
void pd_mapped_part_release(pd_bytes part);

// A mapping shows later edits to its file, and ends the process with SIGBUS if the file is cut short. This reads the
// same bytes safely: it gives them as they were when mapped, or fails. Any thread may use it.
typedef struct pd_file_reader pd_file_reader;

// `file` is the mapping of `path`, and outlives the reader.
pd_status pd_file_reader_open(const char *path, const pd_mapped_file *file, pd_file_reader **out_reader);
void pd_file_reader_destroy(pd_file_reader **reader);
// `part` lies in the mapping.
pd_status pd_file_reader_copy(const pd_file_reader *reader, pd_bytes part, void *out_data);

// Reads a file or a pipe into `arena`, followed by a zero byte. Fails with PD_ERROR_LIMIT past `limit_bytes`.
pd_status pd_file_read(const char *path, size_t limit_bytes, pd_arena *arena, pd_bytes *out_bytes);

// A file that appears at its path only when committed. Destroying it before then leaves the path as it was. What a
// killed writer left beside the path is removed by the next one.
typedef struct pd_output_file pd_output_file;

pd_status pd_output_file_create(const char *path, pd_output_file **out_file);
// Write errors stay on the stream, and the commit reports them.
FILE *pd_output_file_stream(pd_output_file *file);
// Sends what has been written on its way to the disk, so that the commit has less to wait for.
void pd_output_file_begin_flush(pd_output_file *file);
pd_status pd_output_file_commit(pd_output_file *file);
void pd_output_file_destroy(pd_output_file **file);

// Makes `path` and its missing parents with permissions `mode`.
pd_status pd_directory_make(const char *path, unsigned mode);
// The names in a folder, in no order. One that cannot be read has none.
pd_strings pd_directory_list(const char *path, pd_arena *arena);

// Makes a file in memory, which this user's other processes can open by `*out_path` until the descriptor is closed.
pd_status pd_memory_file_create(const char *name, pd_arena *arena, int *out_descriptor, const char **out_path);

// Writes into a file, which offset 0 makes or empties.
pd_status pd_file_write_at(const char *path, int64_t offset, pd_bytes bytes);
// Waits until a file, or the names in a folder, are on the disk.
pd_status pd_file_flush(const char *path);
// Does nothing unless `from` is a regular file.
pd_status pd_file_copy(const char *from, const char *to);

// Locks a file that is open for writing, until it is closed. False if another process holds the lock. A file system
// with no locks does without.
bool pd_descriptor_try_lock(int descriptor);
// Whether `path` still names this open file.
bool pd_descriptor_is_at(int descriptor, const char *path);

// Allowed for headers, manifests and the file system's own use, when checking that tensors will fit.
enum { PD_DISK_MARGIN_BYTES = 64 << 10 };

typedef struct {
    uint64_t device;
    int64_t free_bytes; // INT64_MAX if the file system does not say.
} pd_disk;

// The disk that holds `path`, or would hold it.
pd_disk pd_disk_of(const char *path);
