muster_library(agent_pmi gatherer.cc pmi1.cc pmi_server.cc pmix_host.cc ranks.cc
               USES agent_contract
               HIDES apiclient dep::pmix ${CMAKE_DL_LIBS})
