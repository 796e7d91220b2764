#include "base/file.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define PARTIAL_SUFFIX ".partial"

enum { READ_CHUNK_BYTES = 1 << 16, PARTIAL_DIGITS = 8 };

static void close_descriptor(const int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
}

#define AUTO_CLOSE __attribute__((cleanup(close_descriptor)))

static pd_file_version version_in(const struct stat *facts) {
    return (pd_file_version){
        facts->st_dev, facts->st_ino, facts->st_size,
        (int64_t)((uint64_t)facts->st_mtim.tv_sec * 1000000000 + (uint64_t)facts->st_mtim.tv_nsec)};
}

pd_file_version pd_file_version_of(const char *path) {
    struct stat facts;
    return !stat(path, &facts) && S_ISREG(facts.st_mode) ? version_in(&facts) : (pd_file_version){0};
}

pd_status pd_mapped_file_open(const char *path, pd_mapped_file **out_file) {
    *out_file = NULL;
    AUTO_CLOSE int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // A pipe must not make us wait.
    struct stat facts;
    if (descriptor < 0 || fstat(descriptor, &facts))
        return pd_error_system("cannot read '%s'", path);
    if (!S_ISREG(facts.st_mode))
        return pd_error(PD_ERROR_IO, "cannot read '%s': it is not a regular file", path);
    pd_bytes bytes = {"", (size_t)facts.st_size};
    if (bytes.size && (bytes.data = mmap(NULL, bytes.size, PROT_READ, MAP_PRIVATE, descriptor, 0)) == MAP_FAILED)
        return pd_error_system("cannot map '%s'", path);
    *out_file = pd_allocate(1, sizeof(**out_file));
    **out_file = (pd_mapped_file){bytes, version_in(&facts)};
    return NULL;
}

void pd_mapped_file_destroy(pd_mapped_file **file) {
    if (*file && (*file)->bytes.size)
        munmap((void *)(*file)->bytes.data, (*file)->bytes.size);
    free(PD_MOVE(*file));
}

void pd_mapped_part_release(pd_bytes part) {
    size_t before_bytes = (uintptr_t)part.data % (size_t)sysconf(_SC_PAGESIZE);
    if (part.size)
        madvise((char *)part.data - before_bytes, before_bytes + part.size, MADV_DONTNEED);
}

// The descriptor keeps to the same file if its name is given to another.
struct pd_file_reader {
    const pd_mapped_file *file;
    int descriptor;
    char path[];
};

static pd_status check_unchanged(const pd_file_reader *reader) {
    struct stat facts;
    if (fstat(reader->descriptor, &facts))
        return pd_error_system("cannot read '%s'", reader->path);
    pd_file_version version = version_in(&facts);
    if (memcmp(&version, &reader->file->version, sizeof version) != 0)
        return pd_error(PD_ERROR_IO, "'%s' was changed while podium was using it", reader->path);
    return NULL;
}

pd_status pd_file_reader_open(const char *path, const pd_mapped_file *file, pd_file_reader **out_reader) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return pd_error_system("cannot read '%s'", path);
    PD_AUTO(pd_file_reader) *reader = pd_allocate(1, sizeof *reader + strlen(path) + 1);
    reader->file = file;
    reader->descriptor = descriptor;
    memcpy(reader->path, path, strlen(path) + 1);
    PD_TRY(check_unchanged(reader));
    *out_reader = PD_MOVE(reader);
    return NULL;
}

void pd_file_reader_destroy(pd_file_reader **reader) {
    if (*reader)
        close((*reader)->descriptor);
    free(PD_MOVE(*reader));
}

pd_status pd_file_reader_copy(const pd_file_reader *reader, pd_bytes part, void *out_data) {
    off_t start = (const char *)part.data - (const char *)reader->file->bytes.data;
    assert(start >= 0 && (size_t)start + part.size <= reader->file->bytes.size);
    for (size_t done = 0; done < part.size;) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(reader->descriptor, (char *)out_data + done, part.size - done, start + (off_t)done));
        if (got < 0)
            return pd_error_system("cannot read '%s'", reader->path);
        if (got == 0)
            return pd_error(PD_ERROR_IO, "'%s' was cut short while podium was using it", reader->path);
        done += (size_t)got;
    }
    return check_unchanged(reader);
}

pd_status pd_file_read(const char *path, size_t limit_bytes, pd_arena *arena, pd_bytes *out_bytes) {
    *out_bytes = (pd_bytes){"", 0};
    AUTO_CLOSE int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    struct stat facts;
    if (descriptor < 0 || fstat(descriptor, &facts))
        return pd_error_system("cannot read '%s'", path);
    size_t size = 0, expected = (size_t)facts.st_size, capacity = expected + READ_CHUNK_BYTES;
    char *bytes = expected <= limit_bytes ? pd_arena_allocate(arena, capacity, 1) : NULL;
    while (bytes && size <= limit_bytes) {
        if (size == capacity)
            bytes = pd_arena_grow(arena, bytes, size, 1, &capacity);
        ssize_t got = TEMP_FAILURE_RETRY(read(descriptor, bytes + size, capacity - size));
        if (got < 0)
            return pd_error_system("cannot read '%s'", path);
        if (got == 0) {
            *out_bytes = (pd_bytes){bytes, size};
            return NULL;
        }
        size += (size_t)got;
    }
    return pd_error_at((pd_location){path}, PD_ERROR_LIMIT, "the file is past the limit of %zu bytes", limit_bytes);
}

struct pd_output_file {
    pd_arena *arena;
    const char *path;
    const char *partial_path; // Null once committed, and for a device or pipe, which is written directly.
    FILE *stream;
};

static bool is_partial_of(const char *name, const char *whole_name) {
    size_t length = strlen(whole_name);
    if (strncmp(name, whole_name, length) != 0 || name[length] != '.')
        return false;
    const char *digits = name + length + 1;
    return strspn(digits, "0123456789abcdef") == PARTIAL_DIGITS && !strcmp(digits + PARTIAL_DIGITS, PARTIAL_SUFFIX);
}

// A writer holds the lock of its partial file, so one that can be locked was left by a process that was killed.
static void remove_abandoned(const char *path) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    const char *folder = dirname(pd_arena_format(arena, "%s", path));
    const char *whole_name = basename(pd_arena_format(arena, "%s", path));
    pd_strings names = pd_directory_list(folder, arena);
    for (size_t i = 0; i < names.count; i++) {
        if (!is_partial_of(names.items[i], whole_name))
            continue;
        const char *partial_path = pd_arena_format(arena, "%s/%s", folder, names.items[i]);
        AUTO_CLOSE int descriptor = open(partial_path, O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
        if (descriptor >= 0 && !flock(descriptor, LOCK_EX | LOCK_NB))
            unlink(partial_path);
    }
}

// Writes go to a new file beside the real one, which keeps its permissions and any link to it.
static pd_status open_partial(pd_output_file *file, const struct stat *existing) {
    PD_AUTO_FREE char *real_path = existing ? realpath(file->path, NULL) : NULL;
    if (real_path)
        file->path = pd_arena_format(file->arena, "%s", real_path);
    remove_abandoned(file->path);
    // Another writer may take the new file for an abandoned one in the moment before it is locked.
    while (!file->partial_path) {
        const char *partial_path =
            pd_arena_format(file->arena, "%s.%0*x" PARTIAL_SUFFIX, file->path, PARTIAL_DIGITS, randombytes_random());
        int descriptor = open(partial_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              existing ? existing->st_mode & ACCESSPERMS : DEFFILEMODE);
        if (descriptor < 0)
            return pd_error_system("cannot write '%s'", file->path);
        if (pd_descriptor_try_lock(descriptor) && !access(partial_path, F_OK)) {
            file->partial_path = partial_path;
            file->stream = fdopen(descriptor, "w");
        } else {
            close(descriptor);
        }
    }
    return NULL;
}

pd_status pd_output_file_create(const char *path, pd_output_file **out_file) {
    *out_file = NULL;
    pd_arena *arena = pd_arena_create();
    PD_AUTO(pd_output_file) *file = PD_NEW(arena, pd_output_file, 1);
    *file = (pd_output_file){.arena = arena, .path = pd_arena_format(arena, "%s", path)};
    struct stat facts;
    bool exists = !stat(path, &facts);
    if (!*path || (exists && !S_ISREG(facts.st_mode)))
        file->stream = fopen(path, "we");
    else
        PD_TRY(open_partial(file, exists ? &facts : NULL));
    if (!file->stream)
        return pd_error_system("cannot write '%s'", path);
    *out_file = PD_MOVE(file);
    return NULL;
}

FILE *pd_output_file_stream(pd_output_file *file) { return file->stream; }

void pd_output_file_begin_flush(pd_output_file *file) {
    sync_file_range(fileno(file->stream), 0, 0, SYNC_FILE_RANGE_WRITE);
}

pd_status pd_output_file_commit(pd_output_file *file) {
    if (fflush(file->stream) || ferror(file->stream))
        return pd_error_system("cannot write '%s'", file->path);
    if (!file->partial_path)
        return NULL;
    if (fsync(fileno(file->stream)) || rename(file->partial_path, file->path))
        return pd_error_system("cannot write '%s'", file->path);
    file->partial_path = NULL;
    // The new name lasts through a power cut only once its folder is on disk.
    pd_failure_ignore(pd_file_flush(dirname(pd_arena_format(file->arena, "%s", file->path))));
    return NULL;
}

void pd_output_file_destroy(pd_output_file **file) {
    pd_output_file *going = PD_MOVE(*file);
    if (!going)
        return;
    if (going->stream)
        fclose(going->stream);
    if (going->partial_path)
        unlink(going->partial_path);
    pd_arena_destroy(&(pd_arena *){going->arena});
}

pd_status pd_directory_make(const char *path, unsigned mode) {
    size_t length = strlen(path);
    PD_AUTO_FREE char *prefix = pd_allocate(length + 1, 1);
    for (size_t i = 0; i < length; i++) {
        prefix[i] = path[i];
        if ((i + 1 == length || path[i + 1] == '/') && mkdir(prefix, mode) && errno != EEXIST)
            return pd_error_system("cannot make the folder '%s'", prefix);
    }
    return NULL;
}

pd_strings pd_directory_list(const char *path, pd_arena *arena) {
    pd_strings names = {0};
    DIR *folder = opendir(path);
    if (!folder)
        return names;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        PD_PUSH(arena, names, pd_arena_format(arena, "%s", entry->d_name));
    closedir(folder);
    return names;
}

void pd_close_pointee(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

pd_status pd_memory_file_create(const char *name, pd_arena *arena, int *out_descriptor, const char **out_path) {
    *out_descriptor = memfd_create(name, MFD_CLOEXEC);
    if (*out_descriptor < 0 || fchmod(*out_descriptor, S_IRUSR | S_IWUSR))
        return pd_error_system("cannot make the file '%s' in memory", name);
    *out_path = pd_arena_format(arena, "/proc/%d/fd/%d", getpid(), *out_descriptor);
    return NULL;
}

pd_status pd_file_write_at(const char *path, int64_t offset, pd_bytes bytes) {
    FILE *stream = fopen(path, offset ? "r+e" : "we");
    if (!stream)
        return pd_error_system("cannot write '%s'", path);
    bool is_written = !fseeko(stream, offset, SEEK_SET) && fwrite(bytes.data, 1, bytes.size, stream) == bytes.size;
    return fclose(stream) || !is_written ? pd_error_system("cannot write '%s'", path) : NULL;
}

pd_status pd_file_flush(const char *path) {
    AUTO_CLOSE int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    return descriptor < 0 || fsync(descriptor) ? pd_error_system("cannot write '%s'", path) : NULL;
}

pd_status pd_file_copy(const char *from, const char *to) {
    if (!pd_file_version_of(from).inode)
        return NULL;
    PD_AUTO(pd_mapped_file) *source = NULL;
    PD_AUTO(pd_output_file) *target = NULL;
    PD_TRY(pd_mapped_file_open(from, &source));
    PD_TRY(pd_output_file_create(to, &target));
    fwrite(source->bytes.data, 1, source->bytes.size, target->stream);
    return pd_output_file_commit(target);
}

bool pd_descriptor_try_lock(int descriptor) { return !flock(descriptor, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK; }

bool pd_descriptor_is_at(int descriptor, const char *path) {
    struct stat open_file, named_file;
    return !fstat(descriptor, &open_file) && !stat(path, &named_file) && open_file.st_dev == named_file.st_dev &&
           open_file.st_ino == named_file.st_ino;
}

pd_disk pd_disk_of(const char *path) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    char *nearest = pd_arena_format(arena, "%s", path);
    struct stat facts = {0};
    while (stat(nearest, &facts) && strcmp(nearest, ".") != 0 && strcmp(nearest, "/") != 0)
        nearest = dirname(nearest);
    struct statvfs disk;
    if (statvfs(nearest, &disk) || !disk.f_blocks)
        return (pd_disk){facts.st_dev, INT64_MAX};
    return (pd_disk){facts.st_dev, (int64_t)(disk.f_bavail * disk.f_frsize)};
}
