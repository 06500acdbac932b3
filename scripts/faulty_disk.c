/* A disk for scripts/crash_broker.py, loaded into the broker with LD_PRELOAD.
 *
 * $DISK names a folder. Each sync adds a line to its file "synced", which says what would now survive
 * a power cut, and links the files that it names there by their inodes. While a file of one of these
 * names is in the folder, the disk misbehaves:
 *
 *   slow    a sync waits
 *   eio     a sync fails
 *   liar    fdatasync, which ends each commit, does nothing
 *   enospc  a write fails
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int has(const char *fault) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", getenv("DISK"), fault);
    return access(path, F_OK) == 0;
}

/* Keeps a file's bytes past its deletion, and any inode from being used again. */
static void keep(int folder, const char *name, const struct stat *status) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%lu", getenv("DISK"), status->st_ino);
    if (S_ISDIR(status->st_mode)) {
        openat(folder, name, O_PATH);
    } else {
        linkat(folder, name, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
    }
}

static void describe_folder(FILE *line, const char *path, ino_t inode) {
    DIR *folder = opendir(path);
    fprintf(line, "folder %lu", inode);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        struct stat status;
        if (entry->d_name[0] != '.' && fstatat(dirfd(folder), entry->d_name, &status, 0) == 0) {
            keep(dirfd(folder), entry->d_name, &status);
            fprintf(line, " %s%s=%lu", entry->d_name, S_ISDIR(status.st_mode) ? "/" : "", status.st_ino);
        }
    }
    if (folder) closedir(folder);
}

/* A small file may be rewritten in place. Any other only grows, if need be into room made ahead. */
static void describe_file(FILE *line, int fd, const char *path, const struct stat *status) {
    char name[PATH_MAX] = "";
    int is_log = readlink(path, name, sizeof name - 1) > 0 && strstr(name, ".jnl");
    int has_room = is_log && status->st_size == 64 << 20;
    keep(AT_FDCWD, path, status);
    fprintf(line, "file %lu %ld ", status->st_ino, has_room ? lseek(fd, 0, SEEK_CUR) : status->st_size);
    FILE *file = !is_log && status->st_size <= 512 ? fopen(path, "r") : NULL;
    for (int byte; file && (byte = fgetc(file)) != EOF;) fprintf(line, "%02x", byte);
    if (file) fclose(file);
}

int fsync(int fd) {
    usleep(300);
    while (has("slow")) usleep(1000);
    if (has("eio")) return errno = EIO, -1;
    char path[PATH_MAX], *text;
    size_t size;
    struct stat status;
    FILE *line = open_memstream(&text, &size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    fstat(fd, &status);
    S_ISDIR(status.st_mode) ? describe_folder(line, path, status.st_ino) : describe_file(line, fd, path, &status);
    fputc('\n', line);
    fclose(line);
    snprintf(path, sizeof path, "%s/synced", getenv("DISK"));
    int synced = open(path, O_WRONLY | O_APPEND);
    syscall(SYS_write, synced, text, size);
    free(text);
    return close(synced);
}

int fdatasync(int fd) { return has("liar") ? 0 : fsync(fd); }

ssize_t write(int fd, const void *bytes, size_t size) {
    struct stat status;
    if (fd > STDERR_FILENO && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && has("enospc")) return errno = ENOSPC, -1;
    return syscall(SYS_write, fd, bytes, size);
}
