#include "base/checkpoint.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "step-"
#define DRAFT_SUFFIX ".partial"
#define MANIFEST "manifest.json"

enum { STEP_DIGITS = 12, MAX_MANIFEST_BYTES = 16 << 20 };

typedef struct {
    const char *name; // Null if the shard has no file.
    int64_t header_bytes;
} draft_shard;

struct pd_checkpoint_draft {
    pd_arena *arena;
    const char *folder;
    const char *path; // Null once committed.
    int64_t step;
    pd_digest identity;
    draft_shard *shards;
    int32_t shard_count;
};

const char *pd_checkpoint_path(const char *folder, int64_t step, pd_arena *arena) {
    return pd_arena_format(arena, "%s/" PREFIX "%0*" PRId64, folder, STEP_DIGITS, step);
}

// Returns -1 unless the name is that of a checkpoint followed by `suffix`.
static int64_t step_in_name(const char *name, const char *suffix) {
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return -1;
    const char *digits = name + strlen(PREFIX);
    size_t count = strspn(digits, "0123456789");
    return count >= STEP_DIGITS && !strcmp(digits + count, suffix) ? strtoll(digits, NULL, 10) : -1;
}

static pd_strings list_folder(const char *path, pd_arena *arena) {
    pd_strings names = {0};
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        PD_PUSH(arena, names, pd_arena_format(arena, "%s", entry->d_name));
    if (folder)
        closedir(folder);
    return names;
}

static int compare_descending(const void *left, const void *right) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a < b) - (a > b);
}

pd_ints pd_checkpoint_list(const char *folder, pd_arena *arena) {
    pd_strings names = list_folder(folder, arena);
    pd_ints steps = {0};
    for (size_t i = 0; i < names.count; i++)
        if (step_in_name(names.items[i], "") >= 0)
            PD_PUSH(arena, steps, step_in_name(names.items[i], ""));
    if (steps.count)
        qsort(steps.items, steps.count, sizeof *steps.items, compare_descending);
    return steps;
}

static bool is_checkpoint_file(const char *name) {
    return !strncmp(name, "shard-", strlen("shard-")) || !strncmp(name, MANIFEST, strlen(MANIFEST));
}

static const char *draft_path(const char *folder, int64_t step, pd_arena *arena) {
    return pd_arena_format(arena, "%s" DRAFT_SUFFIX, pd_checkpoint_path(folder, step, arena));
}

static void remove_one(const char *path, pd_arena *arena) {
    pd_strings names = list_folder(path, arena);
    for (size_t i = 0; i < names.count; i++)
        if (is_checkpoint_file(names.items[i]))
            unlink(pd_arena_format(arena, "%s/%s", path, names.items[i]));
    rmdir(path);
}

void pd_checkpoint_remove_before(const char *folder, int64_t step) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    pd_strings names = list_folder(folder, arena);
    for (size_t i = 0; i < names.count; i++) {
        int64_t found = step_in_name(names.items[i], "");
        if (found >= 0 ? found < step : step_in_name(names.items[i], DRAFT_SUFFIX) >= 0)
            remove_one(pd_arena_format(arena, "%s/%s", folder, names.items[i]), arena);
    }
}

static pd_digest_hex checksum_of(const json_t *manifest) {
    PD_AUTO_FREE char *text = json_dumps(manifest, JSON_COMPACT | JSON_SORT_KEYS);
    return pd_digest_format(pd_digest_of((pd_bytes){text, strlen(text)}));
}

static pd_status damaged(const char *path, const char *what) {
    return pd_error(PD_ERROR_INVALID, "'%s' %s", path, what);
}

// A part is named NAME@START, where START is its first index in the whole tensor, as in "arg3@0,128".
static const char *name_part(const pd_saved_part *part, pd_arena *arena) {
    const char *name = pd_arena_format(arena, "%s@", part->name);
    for (int axis = 0; axis < part->start.count; axis++)
        name = pd_arena_format(arena, "%s%s%" PRId64, name, axis ? "," : "", part->start.at[axis]);
    return name;
}

static bool parse_part(const pd_named_tensor *stored, pd_arena *arena, pd_saved_part *out_part) {
    char *cursor = strrchr(stored->name, '@');
    if (!cursor)
        return false;
    *out_part = (pd_saved_part){pd_arena_copy(arena, stored->name, cursor - stored->name), .value = stored->tensor};
    for (int axis = 0; axis < stored->tensor.shape.dims.count && *cursor; axis++)
        pd_dims_push(&out_part->start, strtoll(cursor + 1, &cursor, 10));
    return !strcmp(name_part(out_part, arena), stored->name);
}

static pd_status open_shard(pd_checkpoint *checkpoint, const char *path, const char *digest) {
    pd_tensor_file *file;
    PD_TRY(pd_tensor_file_open(path, &file));
    PD_PUSH(checkpoint->arena, checkpoint->shards, file);
    if (!digest || strcmp(pd_digest_format(pd_digest_of(file->mapping->bytes)).text, digest) != 0)
        return damaged(path, "does not match its checksum");
    for (size_t i = 0; i < file->tensors.count; i++) {
        pd_saved_part part;
        if (!parse_part(&file->tensors.items[i], checkpoint->arena, &part))
            return damaged(path, "holds a tensor that is not named as a part of one");
        PD_PUSH(checkpoint->arena, checkpoint->parts, part);
    }
    return NULL;
}

static pd_status read_manifest(const char *path, pd_arena *arena, json_t **out_manifest) {
    pd_bytes text;
    PD_TRY(pd_file_read(path, MAX_MANIFEST_BYTES, arena, &text));
    json_t *manifest = *out_manifest = json_loadb(text.data, text.size, 0, NULL);
    json_auto_t *checksum = json_incref(json_object_get(manifest, "checksum"));
    if (!json_is_string(checksum) || json_object_del(manifest, "checksum") ||
        strcmp(json_string_value(checksum), checksum_of(manifest).text) != 0)
        return damaged(path, "does not match its checksum");
    json_int_t version = json_integer_value(json_object_get(manifest, "version"));
    if (version != PD_CHECKPOINT_VERSION)
        return pd_error(PD_ERROR_UNSUPPORTED, "'%s' has version %lld of the format, and this podium reads version %d",
                        path, version, PD_CHECKPOINT_VERSION);
    return NULL;
}

static pd_digest_hex digest_in(const json_t *manifest, const char *key) {
    pd_digest_hex hex;
    snprintf(hex.text, sizeof hex.text, "%s", json_string_value(json_object_get(manifest, key)) ?: "");
    return hex;
}

pd_status pd_checkpoint_open(const char *folder, int64_t step, pd_checkpoint **out_checkpoint) {
    PD_AUTO(pd_checkpoint) *checkpoint = pd_allocate(1, sizeof *checkpoint);
    pd_arena *arena = checkpoint->arena = pd_arena_create();
    const char *path = pd_checkpoint_path(folder, step, arena), *identity, *name;
    const char *manifest_path = pd_arena_format(arena, "%s/" MANIFEST, path);
    json_auto_t *manifest = NULL;
    PD_TRY(read_manifest(manifest_path, arena, &manifest));
    json_t *shards, *digest;
    json_int_t stored_step;
    if (json_unpack(manifest, "{s:I, s:s, s:o}", "step", &stored_step, "identity", &identity, "shards", &shards) ||
        stored_step != step)
        return damaged(manifest_path, "does not describe this step");
    checkpoint->identity = digest_in(manifest, "identity");
    checkpoint->data = (pd_data_marks){digest_in(manifest, "data_stamp"), digest_in(manifest, "data_digest")};
    json_object_foreach(shards, name, digest) {
        PD_TRY(open_shard(checkpoint, pd_arena_format(arena, "%s/%s", path, name), json_string_value(digest)));
    }
    *out_checkpoint = PD_MOVE(checkpoint);
    return NULL;
}

void pd_checkpoint_destroy(pd_checkpoint **checkpoint) {
    if (!*checkpoint)
        return;
    for (size_t i = 0; i < (*checkpoint)->shards.count; i++)
        pd_tensor_file_destroy(&(*checkpoint)->shards.items[i]);
    pd_arena_destroy(&(*checkpoint)->arena);
    free(PD_MOVE(*checkpoint));
}

static pd_status start_shard(pd_checkpoint_draft *draft, int32_t index, pd_saved_parts parts) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    pd_named_tensor *tensors = PD_NEW(scratch, pd_named_tensor, parts.count);
    for (size_t i = 0; i < parts.count; i++)
        tensors[i] = (pd_named_tensor){name_part(&parts.items[i], scratch), parts.items[i].value};
    draft_shard *shard = &draft->shards[index];
    shard->name = pd_arena_format(draft->arena, "shard-%05d.safetensors", index);
    const char *path = pd_arena_format(scratch, "%s/%s", draft->path, shard->name);
    FILE *stream = fopen(path, "we");
    if (!stream)
        return pd_error_system("cannot write '%s'", path);
    pd_failure *failure = pd_tensor_file_write_header(stream, tensors, parts.count);
    shard->header_bytes = ftell(stream);
    bool has_error = ferror(stream);
    return (fclose(stream) || has_error) && !failure ? pd_error_system("cannot write '%s'", path) : failure;
}

pd_status pd_checkpoint_draft_create(const char *folder, int64_t step, pd_digest identity, const pd_saved_parts *shards,
                                     int32_t shard_count, pd_checkpoint_draft **out_draft) {
    PD_AUTO(pd_checkpoint_draft) *draft = pd_allocate(1, sizeof *draft);
    pd_arena *arena = pd_arena_create();
    *draft = (pd_checkpoint_draft){arena,
                                   pd_arena_format(arena, "%s", folder),
                                   draft_path(folder, step, arena),
                                   step,
                                   identity,
                                   PD_NEW(arena, draft_shard, shard_count),
                                   shard_count};
    remove_one(draft->path, arena);
    PD_TRY(pd_directory_make(draft->path, ACCESSPERMS));
    for (int32_t i = 0; i < shard_count; i++)
        if (shards[i].count)
            PD_TRY(start_shard(draft, i, shards[i]));
    *out_draft = PD_MOVE(draft);
    return NULL;
}

// The file is opened for each chunk, so that a thousand hosts do not take a thousand descriptors.
static pd_status write_chunk(const char *path, int64_t offset, pd_bytes bytes) {
    FILE *stream = fopen(path, offset ? "r+e" : "we");
    bool is_written =
        stream && !fseeko(stream, offset, SEEK_SET) && fwrite(bytes.data, 1, bytes.size, stream) == bytes.size;
    return (stream && fclose(stream)) || !is_written ? pd_error_system("cannot write '%s'", path) : NULL;
}

pd_status pd_checkpoint_draft_write(pd_checkpoint_draft *draft, int32_t shard, int64_t offset, pd_bytes bytes) {
    PD_AUTO(pd_arena) *scratch = pd_arena_create();
    return write_chunk(pd_arena_format(scratch, "%s/%s", draft->path, draft->shards[shard].name),
                       draft->shards[shard].header_bytes + offset, bytes);
}

static pd_status flush_to_disk(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    pd_failure *failure = descriptor < 0 || fsync(descriptor) ? pd_error_system("cannot write '%s'", path) : NULL;
    if (descriptor >= 0)
        close(descriptor);
    return failure;
}

static pd_status write_manifest(pd_checkpoint_draft *draft, const pd_data_marks *data) {
    json_auto_t *shards = json_object();
    for (const draft_shard *shard = draft->shards; shard < draft->shards + draft->shard_count; shard++) {
        if (!shard->name)
            continue;
        const char *path = pd_arena_format(draft->arena, "%s/%s", draft->path, shard->name);
        PD_AUTO(pd_mapped_file) *file = NULL;
        PD_TRY(pd_mapped_file_open(path, &file));
        json_object_set_new(shards, shard->name, json_string(pd_digest_format(pd_digest_of(file->bytes)).text));
        PD_TRY(flush_to_disk(path));
    }
    json_auto_t *manifest =
        json_pack("{s:i, s:I, s:s, s:O}", "version", PD_CHECKPOINT_VERSION, "step", (json_int_t)draft->step, "identity",
                  pd_digest_format(draft->identity).text, "shards", shards);
    if (*data->stamp.text)
        json_object_set_new(manifest, "data_stamp", json_string(data->stamp.text));
    if (*data->digest.text)
        json_object_set_new(manifest, "data_digest", json_string(data->digest.text));
    json_object_set_new(manifest, "checksum", json_string(checksum_of(manifest).text));
    PD_AUTO(pd_output_file) *file = NULL;
    PD_TRY(pd_output_file_create(pd_arena_format(draft->arena, "%s/" MANIFEST, draft->path), &file));
    json_dumpf(manifest, pd_output_file_stream(file), JSON_INDENT(2));
    fputc('\n', pd_output_file_stream(file));
    return pd_output_file_commit(file);
}

pd_status pd_checkpoint_draft_commit(pd_checkpoint_draft *draft, const pd_data_marks *data) {
    PD_TRY(write_manifest(draft, data));
    PD_TRY(pd_checkpoint_copy_commit(draft->folder, draft->step));
    draft->path = NULL;
    return flush_to_disk(draft->folder);
}

void pd_checkpoint_draft_destroy(pd_checkpoint_draft **draft) {
    if (!*draft)
        return;
    if ((*draft)->path)
        remove_one((*draft)->path, (*draft)->arena);
    pd_arena_destroy(&(*draft)->arena);
    free(PD_MOVE(*draft));
}

pd_status pd_checkpoint_map_files(const char *folder, int64_t step, pd_arena *arena, pd_checkpoint_files *out_files) {
    const char *path = pd_checkpoint_path(folder, step, arena);
    pd_strings names = list_folder(path, arena);
    for (size_t i = 0; i < names.count; i++) {
        pd_checkpoint_file file = {names.items[i]};
        if (!is_checkpoint_file(file.name))
            continue;
        PD_TRY(pd_mapped_file_open(pd_arena_format(arena, "%s/%s", path, file.name), &file.mapping));
        PD_PUSH(arena, *out_files, file);
    }
    return NULL;
}

pd_status pd_checkpoint_copy_write(const char *folder, int64_t step, const char *name, int64_t offset, pd_bytes bytes) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    const char *path = draft_path(folder, step, arena);
    if (!offset)
        PD_TRY(pd_directory_make(path, ACCESSPERMS));
    return write_chunk(pd_arena_format(arena, "%s/%s", path, name), offset, bytes);
}

pd_status pd_checkpoint_copy_commit(const char *folder, int64_t step) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    const char *path = pd_checkpoint_path(folder, step, arena);
    remove_one(path, arena);
    return rename(draft_path(folder, step, arena), path) ? pd_error_system("cannot write '%s'", path) : NULL;
}

void pd_checkpoints_remove(const char *folder) {
    pd_checkpoint_remove_before(folder, INT64_MAX);
    rmdir(folder);
}
