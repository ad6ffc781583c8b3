version: "2"
run:
  timeout: 35m
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - depguard
    - misspell
    - unconvert
  settings:
    # Imports point down the layers of docs/architecture.md. Each rule has the files of one layer, and the
    # packages of icefs that they may import. A name also allows its subpackages, unless it ends in $.
    depguard:
      rules:
        base:
          list-mode: lax
          files: ["${base-path}/cache/**", "${base-path}/tableformat/base/**", "!$test", "!**/*test/*.go"]
          allow: [icefs/tableformat/base]
          deny: &upward [{pkg: icefs/, desc: imports must point down the layers}, {pkg: github.com/hanwen/go-fuse, desc: only package fusefs uses go-fuse}]
        storage:
          list-mode: lax
          files:
            ["${base-path}/tableformat/storage/**", "${base-path}/tableformat/kerberos/**",
             "${base-path}/tableformat/awsconfig/**", "!$test", "!**/*test/*.go"]
          allow:
            [icefs/cache, icefs/tableformat/base, icefs/tableformat/storage, icefs/tableformat/kerberos,
             icefs/tableformat/awsconfig]
          deny: *upward
        values:
          list-mode: lax
          files:
            ["${base-path}/tableformat/batch/**", "${base-path}/tableformat/partition/**", "${base-path}/tableformat/datafile/**",
             "${base-path}/tableformat/format/**", "${base-path}/tableformat/evolve/**",
             "${base-path}/tableformat/predicate/**", "!$test", "!**/*test/*.go"]
          allow:
            [icefs/tableformat/base, icefs/tableformat/batch, icefs/tableformat/partition, icefs/tableformat/datafile,
             icefs/tableformat/format, icefs/tableformat/evolve]
          deny: *upward
        files:
          list-mode: lax
          files:
            ["${base-path}/tableformat/manifest/**", "${base-path}/tableformat/metadata/**", "${base-path}/tableformat/input/**",
             "${base-path}/tableformat/fanout/**", "${base-path}/tableformat/scan/**", "${base-path}/tableformat/spill/**",
             "${base-path}/tableformat/hashjoin/**", "${base-path}/tableformat/extsort/**", "!$test", "!**/*test/*.go"]
          allow:
            [icefs/cache, icefs/tableformat/base, icefs/tableformat/storage$, icefs/tableformat/batch,
             icefs/tableformat/partition, icefs/tableformat/datafile, icefs/tableformat/format, icefs/tableformat/evolve,
             icefs/tableformat/predicate, icefs/tableformat/spill]
          deny: *upward
        catalog:
          list-mode: lax
          files: ["${base-path}/tableformat/catalog/**", "!$test", "!**/*test/*.go"]
          allow:
            [icefs/cache, icefs/tableformat/base, icefs/tableformat/storage, icefs/tableformat/kerberos,
             icefs/tableformat/awsconfig, icefs/tableformat/catalog, icefs/tableformat/manifest, icefs/tableformat/metadata,
             icefs/tableformat/partition]
          deny: *upward
        commit:
          list-mode: lax
          files:
            ["${base-path}/tableformat/commit/**", "${base-path}/tableformat/tablestate/**", "!$test", "!**/*test/*.go"]
          allow:
            [icefs/cache, icefs/tableformat/base, icefs/tableformat/storage$, icefs/tableformat/catalog$,
             icefs/tableformat/tablestate, icefs/tableformat/batch, icefs/tableformat/partition, icefs/tableformat/datafile,
             icefs/tableformat/format, icefs/tableformat/evolve, icefs/tableformat/manifest, icefs/tableformat/metadata,
             icefs/tableformat/scan]
          deny: *upward
        tableformat:
          list-mode: lax
          files: ["${base-path}/tableformat/**", "!$test", "!**/*test/*.go"]
          allow: [icefs/cache, icefs/tableformat]
          deny: *upward
        layout:
          list-mode: lax
          files: ["${base-path}/layout/**", "!$test", "!**/*test/*.go"]
          allow: [icefs/cache, icefs/layout, icefs/tableformat]
          deny: *upward
        control:
          list-mode: lax
          files: ["${base-path}/control/**", "!$test", "!**/*test/*.go"]
          allow: [icefs/layout, icefs/tableformat]
          deny: *upward
        mount-support:
          list-mode: lax
          files:
            ["${base-path}/fusefs/activity/**", "${base-path}/fusefs/caller/**", "${base-path}/fusefs/catalogcache/**",
             "${base-path}/fusefs/compat/**", "${base-path}/fusefs/loadhistory/**", "${base-path}/fusefs/mountpath/**",
             "${base-path}/fusefs/procfs/**", "${base-path}/fusefs/walk/**", "!$test", "!**/*test/*.go"]
          allow:
            [icefs/layout, icefs/tableformat, icefs/fusefs/activity, icefs/fusefs/caller, icefs/fusefs/catalogcache,
             icefs/fusefs/compat, icefs/fusefs/loadhistory, icefs/fusefs/mountpath, icefs/fusefs/procfs, icefs/fusefs/walk]
          deny: *upward
        ingest-and-scratch:
          list-mode: lax
          files:
            ["${base-path}/fusefs/ingest/**", "${base-path}/fusefs/scratch/**", "${base-path}/fusefs/loader/**",
             "!$test", "!**/*test/*.go"]
          allow:
            [icefs/control, icefs/layout, icefs/tableformat, icefs/fusefs/ingest, icefs/fusefs/activity, icefs/fusefs/caller,
             icefs/fusefs/catalogcache, icefs/fusefs/compat, icefs/fusefs/loadhistory, icefs/fusefs/mountpath,
             icefs/fusefs/procfs, icefs/fusefs/walk]
          deny: *upward
        vfs:
          list-mode: lax
          files: ["${base-path}/fusefs/vfs/**", "!$test", "!**/*test/*.go"]
          allow: [icefs/cache, icefs/control, icefs/layout, icefs/tableformat, icefs/fusefs/]
          deny: *upward
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
