add_library(fuseline_worker STATIC compiler.cc device.cc disk_cache.cc drivers.cc job.cc lane.cc
            loaded_plan.cc opencl.cc plan_cache.cc program_cache.cc runner.cc scratch.cc
            self_test.cc staging.cc task_pool.cc waiting_room.cc watchdog.cc worker.cc)
target_link_libraries(fuseline_worker PUBLIC fuseline_kernels OpenSSL::Crypto absl::log
                      absl::synchronization absl::time PRIVATE OpenCL::OpenCL ${CMAKE_DL_LIBS})
