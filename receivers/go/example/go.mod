module hookline/example

go 1.19

require (
	github.com/redis/go-redis/v9 v9.7.3
	hookline v0.0.0
)

require (
	github.com/cespare/xxhash/v2 v2.2.0 // indirect
	github.com/dgryski/go-rendezvous v0.0.0-20200823014737-9f7001d12a5f // indirect
)

replace hookline => ../
