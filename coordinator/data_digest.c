#include "coordinator/data_digest.h"

#include "base/thread.h"

enum { CHUNK_BYTES = 16 << 20 }; // Checkpoints hold the result, so this is part of their format.

static bool read_all(pd_data_digest *digest, const volatile sig_atomic_t *signal) {
    if (digest->is_known)
        return true;
    pd_digest chain = {0};
    for (const pd_bytes *part = digest->parts; part < digest->parts + digest->part_count; part++) {
        for (size_t at = 0; at < part->size; at += CHUNK_BYTES) {
            if (digest->is_abandoned || (signal && *signal))
                return false;
            pd_bytes link[] = {{&chain, sizeof chain},
                               {(const char *)part->data + at, PD_MIN(part->size - at, CHUNK_BYTES)}};
            chain = pd_digest_of_parts(link, PD_COUNT_OF(link));
        }
    }
    digest->hex = pd_digest_format(chain);
    digest->is_known = true;
    return true;
}

bool pd_data_digest_compute(pd_data_digest *digest) { return read_all(digest, digest->signal); }

// SIGTERM does not stop this, as the checkpoint that follows can use the result.
static void *read_data(void *digest) {
    read_all(digest, NULL);
    return NULL;
}

pd_status pd_data_digest_start(pd_data_digest *digest) {
    PD_TRY(pd_thread_start(&digest->reader, read_data, digest));
    digest->has_reader = true;
    return NULL;
}

pd_digest_hex pd_data_digest_await(pd_data_digest *digest, int64_t wait_ms) {
    digest->has_reader = digest->has_reader && !pd_thread_join_within(digest->reader, wait_ms);
    return digest->is_known ? digest->hex : (pd_digest_hex){0};
}

void pd_data_digest_end(pd_data_digest *digest) {
    digest->is_abandoned = true;
    if (digest->has_reader)
        pthread_join(digest->reader, NULL);
    digest->has_reader = false;
}
