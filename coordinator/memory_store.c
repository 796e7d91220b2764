#include "coordinator/memory_store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/free_memory.h"
#include "coordinator/core/log.h"

enum { SPOOL = PD_RELAY_FILE + 1 }; // The file for blobs comes after those that the core uses.

typedef struct {
    pd_snapshot_store base;
    pd_arena *arena;
    int descriptors[SPOOL + 1];
    const char *spool_path;
    _Atomic int64_t spool_end; // Offsets are not used again, and holes take no memory.
} memory_store;

// Half of what is free is left for the job itself.
static bool has_room(pd_snapshot_store *store, int64_t size_bytes) {
    (void)store;
    return size_bytes < pd_memory_available_bytes() / 2;
}

static pd_status write_file(pd_snapshot_store *store, int32_t file, int64_t offset, pd_bytes bytes) {
    for (size_t done = 0; done < bytes.size;) {
        ssize_t count = pwrite(((memory_store *)store)->descriptors[file], (const char *)bytes.data + done,
                               bytes.size - done, offset + (int64_t)done);
        if (count < 0 && errno != EINTR)
            return pd_error(PD_ERROR_LIMIT, "cannot keep %zu more bytes in memory: %s", bytes.size, strerror(errno));
        done += (size_t)PD_MAX(count, 0);
    }
    return NULL;
}

static pd_status read_file(pd_snapshot_store *store, int32_t file, int64_t offset, void *data, size_t size_bytes) {
    if (pread(((memory_store *)store)->descriptors[file], data, size_bytes, offset) != (ssize_t)size_bytes)
        return pd_error(PD_ERROR_IO, "a file in memory is cut short");
    return NULL;
}

static void truncate_file(pd_snapshot_store *store, int32_t file, int64_t size_bytes) {
    (void)!ftruncate(((memory_store *)store)->descriptors[file], size_bytes); // A failure only keeps the memory.
}

static pd_status create_files(memory_store *self) {
    uint64_t token;
    if (getentropy(&token, sizeof token))
        return pd_error_system("cannot get random bytes");
    const char *name = pd_arena_format(self->arena, "podium-snapshots-%016" PRIx64, token);
    self->base.name = pd_arena_format(self->arena, "/memfd:%s (deleted)", name);
    for (int32_t file = 0; file < self->base.file_count; file++)
        PD_TRY(pd_memory_file_create(name, self->arena, &self->descriptors[file], &self->base.paths[file]));
    PD_TRY(
        pd_memory_file_create(name, self->arena, &self->descriptors[PD_RELAY_FILE], &self->base.paths[PD_RELAY_FILE]));
    return pd_memory_file_create(name, self->arena, &self->descriptors[SPOOL], &self->spool_path);
}

pd_status pd_memory_store_create(int32_t host_count, pd_snapshot_store **out_store) {
    memory_store *self = pd_allocate(1, sizeof *self);
    self->base =
        (pd_snapshot_store){has_room, write_file, read_file, truncate_file, PD_MIN(host_count, PD_STORE_FILE_COUNT)};
    self->arena = pd_arena_create();
    memset(self->descriptors, -1, sizeof self->descriptors);
    char *machine = pd_arena_allocate(self->arena, HOST_NAME_MAX + 1, 1);
    gethostname(machine, HOST_NAME_MAX);
    self->base.machine = machine;
    *out_store = &self->base;
    pd_failure *failure = create_files(self);
    if (failure)
        pd_memory_store_destroy(out_store);
    return failure;
}

void pd_memory_store_destroy(pd_snapshot_store **store) {
    memory_store *self = (memory_store *)PD_MOVE(*store);
    if (!self)
        return;
    for (size_t i = 0; i < PD_COUNT_OF(self->descriptors); i++)
        if (self->descriptors[i] >= 0)
            close(self->descriptors[i]);
    pd_arena_destroy(&self->arena);
    free(self);
}

typedef struct {
    int descriptor;
    int64_t offset;
    size_t size_bytes;
    void *mapping;
} spooled_tensor;

static void release_spooled(void *context) {
    PD_AUTO_FREE spooled_tensor *spooled = context;
    if (spooled->mapping != MAP_FAILED)
        munmap(spooled->mapping, spooled->size_bytes);
    fallocate(spooled->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, spooled->offset,
              (off_t)spooled->size_bytes);
}

// The mapping is touched only for a host on another machine.
pd_status pd_memory_store_spool(pd_snapshot_store *store, const pd_tensor *tensor, pd_blob **out_blob) {
    memory_store *self = (memory_store *)store;
    size_t page_bytes = (size_t)getpagesize(), tensor_bytes = pd_shape_bytes(&tensor->shape);
    size_t size_bytes = (tensor_bytes + page_bytes - 1) / page_bytes * page_bytes;
    spooled_tensor *spooled = pd_allocate(1, sizeof *spooled);
    *spooled =
        (spooled_tensor){self->descriptors[SPOOL], atomic_fetch_add(&self->spool_end, (int64_t)size_bytes), size_bytes};
    spooled->mapping = mmap(NULL, size_bytes, PROT_READ, MAP_SHARED, spooled->descriptor, spooled->offset);
    pd_failure *failure = spooled->mapping == MAP_FAILED
                              ? pd_error(PD_ERROR_LIMIT, "cannot map a tensor of %zu bytes", tensor_bytes)
                              : write_file(store, SPOOL, spooled->offset, (pd_bytes){tensor->data, tensor_bytes});
    if (failure) {
        release_spooled(spooled);
        return failure;
    }
    *out_blob = pd_blob_wrap(&(pd_tensor){tensor->shape, spooled->mapping}, release_spooled, spooled);
    pd_blob_set_file(*out_blob, self->spool_path, spooled->offset);
    return NULL;
}
